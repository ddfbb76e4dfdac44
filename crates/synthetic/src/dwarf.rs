//! Debug information for made-up code.

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections, Unit,
    UnitEntryId,
};
use gimli::{Encoding, Format, LittleEndian};

use crate::code::{Code, LINE_LEN};

const FOLDER: &str = "/src";

/// The name and contents of each section, for code at `start` that is all in one `source` file.
pub fn sections(code: &Code, start: u64, source: &str) -> Vec<(&'static str, Vec<u8>)> {
    let encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };
    let text = |text: &str| LineString::String(text.into());
    let mut lines =
        LineProgram::new(encoding, Default::default(), text(FOLDER), None, text(source), None);
    let file = lines.add_file(text(source), lines.default_directory(), None);
    let mut dwarf = DwarfUnit::new(encoding);
    let (root, unit) = (dwarf.unit.root(), &mut dwarf.unit);
    describe(unit, root, source, start, code.len());
    unit.get_mut(root).set(gimli::DW_AT_comp_dir, AttributeValue::String(FOLDER.into()));

    lines.begin_sequence(Some(Address::Constant(start)));
    for function in &code.0 {
        let outermost = unit.add(root, gimli::DW_TAG_subprogram);
        describe(unit, outermost, &function.name, start + function.offset, function.len());
        for (offset, line) in function.lines() {
            let row = lines.row();
            (row.address_offset, row.file, row.line) = (offset, file, line.calls[0].1.into());
            lines.generate_row();
            line.calls.windows(2).rfold(outermost, |caller, pair| {
                let inlined = unit.add(caller, gimli::DW_TAG_inlined_subroutine);
                describe(unit, inlined, &pair[0].0, start + offset, LINE_LEN);
                let entry = unit.get_mut(inlined);
                entry.set(gimli::DW_AT_call_file, AttributeValue::FileIndex(Some(file)));
                entry.set(gimli::DW_AT_call_line, AttributeValue::Udata(pair[1].1.into()));
                inlined
            });
        }
    }
    lines.end_sequence(code.len());
    unit.line_program = lines;

    let (mut written, mut sections) = (Sections::new(EndianVec::new(LittleEndian)), Vec::new());
    dwarf.write(&mut written).unwrap();
    let keep = |id: gimli::SectionId, bytes: &EndianVec<_>| {
        sections.extend((!bytes.slice().is_empty()).then(|| (id.name(), bytes.slice().to_vec())));
        Ok::<_, ()>(())
    };
    written.for_each(keep).unwrap();
    sections
}

fn describe(unit: &mut Unit, entry: UnitEntryId, name: &str, start: u64, len: u64) {
    let entry = unit.get_mut(entry);
    entry.set(gimli::DW_AT_name, AttributeValue::String(name.into()));
    entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(start)));
    entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(len));
}
