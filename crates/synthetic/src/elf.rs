//! A shared object for x86-64 that holds made-up code.

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use crate::code::{Code, NOP};

/// The address of the code, and its offset in the file.
pub const TEXT: u64 = 0x1000;

pub fn file(code: &Code, build_id: &[u8; 8], debug: Vec<(&'static str, Vec<u8>)>) -> Vec<u8> {
    let note = [4, 8, elf::NT_GNU_BUILD_ID].map(u32::to_le_bytes).concat();
    let executable = elf::SHF_ALLOC | elf::SHF_EXECINSTR;
    let mut sections = vec![
        (".text", elf::SHT_PROGBITS, executable, vec![NOP; code.len() as usize]),
        (".note.gnu.build-id", elf::SHT_NOTE, 0, [&note[..], b"GNU\0", build_id].concat()),
    ];
    sections.extend(debug.into_iter().map(|(name, bytes)| (name, elf::SHT_PROGBITS, 0, bytes)));

    // The writer takes everything twice: first to reserve its place.
    let mut file = Vec::new();
    let mut out = Writer::new(Endianness::Little, true, &mut file);
    out.reserve_file_header();
    out.reserve_program_headers(1);
    out.reserve_until(TEXT as usize);
    let text = Some(out.reserve_section_index());
    sections[1..].iter().for_each(|_| _ = out.reserve_section_index());
    let header = |(name, kind, flags, bytes): &(&'static str, u32, u32, Vec<u8>)| SectionHeader {
        name: Some(out.add_section_name(name.as_bytes())),
        sh_type: *kind,
        sh_flags: (*flags).into(),
        sh_addr: if *flags == 0 { 0 } else { TEXT },
        sh_offset: out.reserve(bytes.len(), 4) as u64,
        sh_size: bytes.len() as u64,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: 4,
        sh_entsize: 0,
    };
    let headers: Vec<_> = sections.iter().map(header).collect();
    let mut symbols = Vec::new();
    for function in &code.0 {
        out.reserve_symbol_index(text);
        symbols.push(Sym {
            name: Some(out.add_string(function.name.as_bytes())),
            section: text,
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: 0,
            st_shndx: 0,
            st_value: TEXT + function.offset,
            st_size: function.len(),
        });
    }
    out.reserve_symtab_section_index();
    out.reserve_strtab_section_index();
    out.reserve_shstrtab_section_index();
    out.reserve_symtab();
    out.reserve_strtab();
    out.reserve_shstrtab();
    out.reserve_section_headers();

    let (e_type, e_machine) = (elf::ET_DYN, elf::EM_X86_64);
    let header =
        FileHeader { os_abi: 0, abi_version: 0, e_type, e_machine, e_entry: 0, e_flags: 0 };
    out.write_file_header(&header).unwrap();
    out.write_program_header(&ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: TEXT,
        p_vaddr: TEXT,
        p_paddr: TEXT,
        p_filesz: code.len(),
        p_memsz: code.len(),
        p_align: TEXT,
    });
    for (header, (.., bytes)) in headers.iter().zip(&sections) {
        out.pad_until(header.sh_offset as usize);
        out.write(bytes);
    }
    out.write_null_symbol();
    symbols.iter().for_each(|symbol| out.write_symbol(symbol));
    out.write_strtab();
    out.write_shstrtab();
    out.write_null_section_header();
    headers.iter().for_each(|header| out.write_section_header(header));
    out.write_symtab_section_header(1);
    out.write_strtab_section_header();
    out.write_shstrtab_section_header();
    file
}
