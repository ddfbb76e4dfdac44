//! A jump table serves one program for good, so each load of ours needs tables of its own.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use libbpf_rs::libbpf_sys as raw;
use perfdata::bpf_code::{Instruction, LOAD_CONSTANT, constant};

use crate::sys::bpf;

/// An entry starts with the index of an instruction. The kernel fills in the rest.
const ENTRY_BYTES: u32 = 16;

/// The instructions that each table leads to, by its descriptor.
pub type JumpTables = BTreeMap<RawFd, Vec<u32>>;

/// Passes over the descriptors of anything else.
pub fn read<'a>(used: impl Iterator<Item = BorrowedFd<'a>>) -> io::Result<JumpTables> {
    let mut tables = JumpTables::new();
    for table in used {
        let is_map = std::fs::read_link(format!("/proc/self/fd/{}", table.as_raw_fd()))
            .is_ok_and(|target| target.as_os_str() == "anon_inode:bpf-map");
        let info = is_map.then(|| bpf::map_info(table)).transpose()?;
        let layout = (raw::BPF_MAP_TYPE_INSN_ARRAY, ENTRY_BYTES);
        let Some(info) = info.filter(|it| (it.type_, it.value_size) == layout) else { continue };
        let target = |key| {
            let mut entry = [0; ENTRY_BYTES as usize];
            // SAFETY: the table has keys of four bytes, and entries of this size.
            unsafe { bpf::lookup(table, key, &mut entry) }?;
            Ok(u32::from_ne_bytes(entry.as_chunks().0[0]))
        };
        let targets = (0..info.max_entries).map(target).collect::<io::Result<_>>()?;
        tables.insert(table.as_raw_fd(), targets);
    }
    Ok(tables)
}

/// Puts a new table in the place of each. The new ones must outlive the load.
pub fn replace(
    tables: &JumpTables,
    code: &mut [Instruction],
    descriptors: &mut [RawFd],
) -> io::Result<Vec<OwnedFd>> {
    let mut copies = Vec::new();
    for (table, targets) in tables {
        let copy = create(targets)?;
        let names_map = |it: &&mut Instruction| {
            it.code == LOAD_CONSTANT && matches!(it.source, constant::MAP | constant::MAP_VALUE)
        };
        let named = code.iter_mut().filter(names_map).map(|it| &mut it.immediate);
        let uses = named.chain(&mut *descriptors).filter(|it| *it == table);
        uses.for_each(|it| *it = copy.as_raw_fd());
        copies.push(copy);
    }
    Ok(copies)
}

fn create(targets: &[u32]) -> io::Result<OwnedFd> {
    let (kind, len) = (raw::BPF_MAP_TYPE_INSN_ARRAY, targets.len() as u32);
    let table = bpf::create_array(kind, c"jump_table", ENTRY_BYTES, len, 0)?;
    for (key, &target) in (0u32..).zip(targets) {
        let entry = [target, 0, 0, 0];
        let (key, entry) = ((&raw const key).cast(), entry.as_ptr().cast());
        // SAFETY: both have the sizes that the table was made with.
        bpf::checked(unsafe { raw::bpf_map_update_elem(table.as_raw_fd(), key, entry, 0) })?;
    }
    // SAFETY: it takes only a number.
    bpf::checked(unsafe { raw::bpf_map_freeze(table.as_raw_fd()) }).map(|_| table)
}
