//! A BPF object file, reduced to the line records of each function and what DWARF says is inlined
//! at each of them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, Reader};
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionIndex, SectionKind, SymbolKind,
};
use rustc_hash::FxHashMap;

use super::names::BtfNames;
use crate::SourceFrame;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it is not an ELF object for BPF; name the .o file that the program was loaded from")]
    NotBpf,
    #[error(
        "it has no DWARF; compile it with `clang -g`, and name it as it was before `llvm-strip` \
         or `bpftool gen object`"
    )]
    NoDwarf,
    #[error("it has no BTF line information to compare with the recording; compile it with -g")]
    NoLines,
    #[error("its debug information is damaged")]
    Damaged,
}

impl From<gimli::Error> for Unusable {
    fn from(_: gimli::Error) -> Self {
        Self::Damaged
    }
}

impl From<object::Error> for Unusable {
    fn from(_: object::Error) -> Self {
        Self::Damaged
    }
}

/// What a line record says, in a form that survives loading. Loaders may renumber BTF's strings.
#[derive(PartialEq)]
pub(super) struct LineKey {
    pub line_and_column: u32,
    pub text: Option<Arc<str>>,
}

pub(super) struct ObjectLine {
    pub key: LineKey,
    /// Inlined functions first.
    pub frames: Vec<SourceFrame>,
}

pub(super) struct BpfObject {
    pub path: PathBuf,
    /// Every function's line records, in the order of their instructions.
    pub lines: Vec<ObjectLine>,
    pub functions: FxHashMap<Arc<str>, std::ops::Range<usize>>,
}

struct LineRecord {
    address: u64,
    file: Option<Arc<str>>,
    key: LineKey,
}

impl BpfObject {
    pub fn read(path: &Path) -> Result<Self, Unusable> {
        if !std::fs::metadata(path)?.is_file() {
            return Err(Unusable::NotBpf);
        }
        let bytes = std::fs::read(path)?;
        let file = object::File::parse(&*bytes).map_err(|_| Unusable::NotBpf)?;
        if file.architecture() != Architecture::Bpf || !file.is_little_endian() {
            return Err(Unusable::NotBpf);
        }
        file.section_by_name(".debug_info").ok_or(Unusable::NoDwarf)?;
        let records = line_records(&file)?;
        let sections = gimli::DwarfSections::load(|id| relocated(&file, id.name()))?;
        let dwarf = addr2line::Context::from_dwarf(
            sections.borrow(|section| Slice::new(section, LittleEndian)),
        )?;

        let mut functions = FxHashMap::default();
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
            let Some(section) = symbol.section_index() else { continue };
            let start = base(section).wrapping_add(symbol.address());
            let first = |address| records.partition_point(|record| record.address < address);
            let name = perfdata::text::from_bytes(symbol.name_bytes()?);
            functions.insert(name.into(), first(start)..first(start.saturating_add(symbol.size())));
        }

        let mut lines = Vec::with_capacity(records.len());
        let source = SourceText::new(&records);
        for record in records {
            let frames = frames_at(&dwarf, record.address, &source)?;
            lines.push(ObjectLine { key: record.key, frames });
        }
        Ok(Self { path: path.to_owned(), lines, functions })
    }
}

/// Every section of an object starts at 0, so each gets addresses of its own here.
fn base(section: SectionIndex) -> u64 {
    (section.0 as u64) << 32
}

/// The line records of `.BTF.ext`, by address.
fn line_records(file: &object::File<'_>) -> Result<Vec<LineRecord>, Unusable> {
    let data =
        |name| file.section_by_name(name).ok_or(Unusable::NoLines)?.data().map_err(Into::into);
    let (btf, extension): (Result<_, Unusable>, _) = (data(".BTF"), data(".BTF.ext"));
    let names = BtfNames::new(btf?.to_vec());
    let mut input = Slice::new(extension?, LittleEndian);
    let mut header = input;
    header.skip(4)?;
    input.skip(header.read_u32()? as usize)?;
    header.skip(8)?;
    input.skip(header.read_u32()? as usize)?;
    input.truncate(header.read_u32()? as usize)?;

    let record_size = input.read_u32().map_err(|_| Unusable::NoLines)?;
    let mut records = Vec::new();
    while !input.is_empty() {
        let section = names.string(input.read_u32()?).and_then(|name| file.section_by_name(&name));
        let start = base(section.ok_or(Unusable::Damaged)?.index());
        for _ in 0..input.read_u32()? {
            let mut record = input.split(record_size as usize)?;
            let address = start + u64::from(record.read_u32()?);
            let (file, text) = (names.string(record.read_u32()?), names.string(record.read_u32()?));
            let key = LineKey { line_and_column: record.read_u32()?, text };
            records.push(LineRecord { address, file, key });
        }
    }
    records.sort_by_key(|record| record.address);
    Ok(records)
}

/// A debug section with its relocations applied. Empty if the object lacks it.
fn relocated(file: &object::File<'_>, name: &str) -> Result<Vec<u8>, Unusable> {
    const R_BPF_64_64: u32 = 1;
    const R_BPF_64_ABS64: u32 = 2;
    const R_BPF_64_ABS32: u32 = 3;
    const R_BPF_64_32: u32 = 10;

    let Some(section) = file.section_by_name(name) else { return Ok(Vec::new()) };
    let mut data = section.uncompressed_data()?.into_owned();
    for (offset, relocation) in section.relocations() {
        let width = match relocation.flags() {
            RelocationFlags::Elf { r_type: R_BPF_64_64 | R_BPF_64_ABS64 } => 8,
            RelocationFlags::Elf { r_type: R_BPF_64_32 | R_BPF_64_ABS32 } => 4,
            _ => continue,
        };
        let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
        let symbol = file.symbol_by_index(symbol)?;
        let is_code = |index: &SectionIndex| {
            file.section_by_index(*index).is_ok_and(|section| section.kind() == SectionKind::Text)
        };
        let start = symbol.section_index().filter(is_code).map_or(0, base);
        let field = data.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..width));
        let field = field.ok_or(Unusable::Damaged)?;
        let mut addend = [0; 8];
        addend[..width].copy_from_slice(field);
        let value = u64::from_le_bytes(addend).wrapping_add(start).wrapping_add(symbol.address());
        field.copy_from_slice(&value.to_le_bytes()[..width]);
    }
    Ok(data)
}

/// BTF's spelling of each file, and the text of the lines that it has. DWARF has no text.
struct SourceText(Vec<(Arc<str>, TextByLine)>);

type TextByLine = FxHashMap<u32, Arc<str>>;

impl SourceText {
    fn new(records: &[LineRecord]) -> Self {
        let mut files = FxHashMap::<Arc<str>, FxHashMap<_, _>>::default();
        for record in records {
            let Some(file) = &record.file else { continue };
            let line = record.key.line_and_column >> 10;
            let text = record.key.text.clone().map(|text| (line, text));
            files.entry(file.clone()).or_default().extend(text);
        }
        Self(files.into_iter().collect())
    }

    fn file(&self, path: &str) -> Option<&(Arc<str>, TextByLine)> {
        fn parts(path: &str) -> impl Iterator<Item = &str> {
            path.split('/').filter(|part| !matches!(*part, "" | "."))
        }
        self.0.iter().find(|(known, _)| parts(known).eq(parts(path)))
    }
}

fn frames_at(
    dwarf: &addr2line::Context<Slice<'_>>,
    address: u64,
    source: &SourceText,
) -> Result<Vec<SourceFrame>, Unusable> {
    let mut found = dwarf.find_frames(address).skip_all_loads()?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next()? {
        let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
        let (path, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
        let known = path.and_then(|path| source.file(path));
        frames.push(SourceFrame {
            // Programs written in Rust have mangled names in DWARF.
            function: name.map(|name| format!("{:#}", rustc_demangle::demangle(&name)).into()),
            file: known.map(|(file, _)| file.clone()).or_else(|| path.map(Into::into)),
            line,
            text: known.and_then(|(_, lines)| lines.get(&line?).cloned()),
        });
    }
    Ok(frames)
}
