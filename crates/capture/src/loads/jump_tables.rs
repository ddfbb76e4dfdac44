//! A jump table serves one program for good, so each load of ours needs tables of its own.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use libbpf_rs::libbpf_sys as raw;
use perfdata::bpf_code::{Instruction, LOAD_CONSTANT, constant};

use crate::sys::bpf;

/// Puts a copy in the place of each table among `used`. The copies must outlive the load.
pub fn replace<'a>(
    used: impl Iterator<Item = BorrowedFd<'a>>,
    code: &mut [Instruction],
    descriptors: &mut [RawFd],
) -> io::Result<Vec<OwnedFd>> {
    let mut copies = Vec::new();
    for table in used {
        let Some(copy) = copy(table)? else { continue };
        let names_map = |it: &&mut Instruction| {
            it.code == LOAD_CONSTANT && matches!(it.source, constant::MAP | constant::MAP_VALUE)
        };
        let named = code.iter_mut().filter(names_map).map(|it| &mut it.immediate);
        let uses = named.chain(&mut *descriptors).filter(|it| **it == table.as_raw_fd());
        uses.for_each(|it| *it = copy.as_raw_fd());
        copies.push(copy);
    }
    Ok(copies)
}

/// `None` for a descriptor of anything else.
fn copy(table: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
    const ENTRY_BYTES: u32 = 16;
    let is_map = std::fs::read_link(format!("/proc/self/fd/{}", table.as_raw_fd()))
        .is_ok_and(|target| target.as_os_str() == "anon_inode:bpf-map");
    let info = is_map.then(|| bpf::map_info(table)).transpose()?;
    let kind = raw::BPF_MAP_TYPE_INSN_ARRAY;
    let Some(info) = info.filter(|it| (it.type_, it.value_size) == (kind, ENTRY_BYTES)) else {
        return Ok(None);
    };
    // SAFETY: the table has keys of four bytes and entries of sixteen, the name ends with a NUL,
    // and the first call returns a new descriptor.
    unsafe {
        let (name, none) = (info.name.as_ptr(), std::ptr::null());
        let copy =
            bpf::new_fd(raw::bpf_map_create(kind, name, 4, ENTRY_BYTES, info.max_entries, none))?;
        for key in 0..info.max_entries {
            let mut entry = [0; ENTRY_BYTES as usize];
            bpf::lookup(table, key, &mut entry)?;
            // The kernel fills in all but the instruction's number.
            entry[4..].fill(0);
            let (key, entry) = ((&raw const key).cast(), entry.as_ptr().cast());
            bpf::checked(raw::bpf_map_update_elem(copy.as_raw_fd(), key, entry, 0))?;
        }
        bpf::checked(raw::bpf_map_freeze(copy.as_raw_fd()))?;
        Ok(Some(copy))
    }
}
