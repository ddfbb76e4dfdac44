//! What libbpf does not tell of an object's ELF file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, elf};

const LARGEST: u64 = 256 << 20;
const BPF_FS: u32 = 0xcafe_4a11;

/// Reads a BPF object. The error completes a sentence that starts with the file's name.
pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    if !path.is_dir() && rustix::fs::statfs(path).is_ok_and(|fs| fs.f_type as u32 == BPF_FS) {
        return Err("is pinned, so it is live; name the object file that it was loaded from".into());
    }
    let unreadable = |error| format!("cannot be read: {error}");
    let (mut file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
    (&mut file).take(20).read_to_end(&mut bytes).map_err(unreadable)?;
    let machine = bytes.get(18..).filter(|_| bytes.starts_with(&elf::ELFMAG));
    if machine == Some(&elf::EM_BPF.swap_bytes().to_ne_bytes()) {
        return Err("is a BPF object of the other byte order; build it with -target bpf".into());
    }
    if machine != Some(&elf::EM_BPF.to_ne_bytes()) {
        return Err("is not a BPF object; name a file that `clang -target bpf -c` wrote".into());
    }
    file.take(LARGEST).read_to_end(&mut bytes).map_err(unreadable)?;
    match bytes.len() as u64 > LARGEST {
        true => Err(format!("is larger than {} MiB, the most for a BPF object", LARGEST >> 20)),
        false => Ok(bytes),
    }
}

/// The symbols that the sections which `is_chosen` refer to.
fn referred_from(bytes: &[u8], is_chosen: impl Fn(&str, SectionKind) -> bool) -> Vec<String> {
    let Ok(file) = ElfFile64::<Endianness>::parse(bytes) else { return Vec::new() };
    let sections = file.sections().filter(|it| is_chosen(it.name().unwrap_or(""), it.kind()));
    let name = |(_, relocation): (u64, object::Relocation)| match relocation.target() {
        RelocationTarget::Symbol(at) => {
            Some(file.symbol_by_index(at).ok()?.name().ok()?.to_owned())
        }
        _ => None,
    };
    sections.flat_map(|section| section.relocations()).filter_map(name).collect()
}

/// The programs and maps that the object puts in the slots of its maps.
pub fn in_slots(bytes: &[u8]) -> Vec<String> {
    referred_from(bytes, |name, _| name == ".maps")
}

/// Whether code reads this global variable, and does not only have its value built in.
pub fn is_read(bytes: &[u8], variable: &str) -> bool {
    referred_from(bytes, |_, kind| kind == SectionKind::Text).iter().any(|name| name == variable)
}

/// A copy whose maps start empty. libbpf fails an object if a slot's program is not loaded.
pub fn without_slots(bytes: &[u8]) -> Vec<u8> {
    let mut copy = bytes.to_vec();
    let file = ElfFile64::<Endianness>::parse(bytes).ok();
    if let Some(slots) = file.as_ref().and_then(|file| file.section_by_name(".rel.maps")) {
        let kind = (&raw const slots.elf_section_header().sh_type).addr() - bytes.as_ptr().addr();
        copy[kind..kind + 4].copy_from_slice(&elf::SHT_NULL.to_ne_bytes());
    }
    copy
}
