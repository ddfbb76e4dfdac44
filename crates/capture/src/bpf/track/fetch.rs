//! Asks the kernel for a program by its id.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use perfdata::extension::{BpfFunction, BpfMap, BpfProgram};

use super::info::{MapInfo, ProgramInfo};
use crate::sys::bpf::{self, Object};

pub enum Failure {
    Gone,
    /// The kernel keeps its addresses and machine code from us.
    Hidden,
    Refused(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Gone } else { Self::Refused(error) }
    }
}

pub fn program(id: u32, needs_btf: impl Fn(u32) -> bool) -> Result<ProgramInfo, Failure> {
    let fd = Object::Program.open(id)?;
    let program = read(fd.as_fd())?;
    let maps = program.map_ids.iter().filter_map(|&id| map(id).ok()).collect();
    let wanted = program.btf_id != 0 && needs_btf(program.btf_id);
    let btf = wanted.then(|| Object::Btf.open(program.btf_id)).transpose()?;
    // An open descriptor puts off the program's unload.
    drop(fd);
    let btf = btf.map(|btf| bpf::btf_data(btf.as_fd())).transpose()?;
    Ok(ProgramInfo { program, maps, btf })
}

pub fn read(fd: BorrowedFd<'_>) -> Result<BpfProgram, Failure> {
    fn zeros<T: Clone + Default>(count: u32) -> Vec<T> {
        vec![T::default(); count as usize]
    }

    let sizes = bpf::program_info(fd)?;
    let mut code: Vec<u8> = zeros(sizes.jited_prog_len);
    let mut translated: Vec<u8> = zeros(sizes.xlated_prog_len);
    let mut map_ids: Vec<u32> = zeros(sizes.nr_map_ids);
    let mut addresses: Vec<u64> = zeros(sizes.nr_jited_ksyms);
    let mut lengths: Vec<u32> = zeros(sizes.nr_jited_func_lens);
    let mut tags: Vec<[u8; 8]> = zeros(sizes.nr_prog_tags);
    let mut infos: Vec<[u32; 2]> = zeros(sizes.nr_func_info);
    let mut lines: Vec<[u32; 4]> = zeros(sizes.nr_line_info);
    let mut line_addresses: Vec<u64> = zeros(sizes.nr_jited_line_info);
    let mut info = bpf::bpf_prog_info {
        jited_prog_insns: code.as_mut_ptr() as u64,
        xlated_prog_insns: translated.as_mut_ptr() as u64,
        map_ids: map_ids.as_mut_ptr() as u64,
        jited_ksyms: addresses.as_mut_ptr() as u64,
        jited_func_lens: lengths.as_mut_ptr() as u64,
        prog_tags: tags.as_mut_ptr() as u64,
        func_info: infos.as_mut_ptr() as u64,
        func_info_rec_size: 8,
        line_info: lines.as_mut_ptr() as u64,
        line_info_rec_size: 16,
        jited_line_info: line_addresses.as_mut_ptr() as u64,
        jited_line_info_rec_size: 8,
        ..sizes
    };
    // SAFETY: each pointer is to a vector with as many items as its count in `sizes`.
    unsafe { bpf::fill(fd, &mut info) }?;
    let is_offloaded = info.ifindex != 0 && addresses.is_empty();
    if !is_offloaded && addresses.first().is_none_or(|&address| address == 0) {
        return Err(Failure::Hidden);
    }
    let functions = addresses.iter().zip(lengths).enumerate().map(|(index, (&address, len))| {
        let [instruction, type_id] = infos.get(index).copied().unwrap_or_default();
        let tag = tags.get(index).copied().unwrap_or(info.tag);
        BpfFunction { address, len, tag, instruction, type_id }
    });
    Ok(BpfProgram {
        id: info.id,
        kind: info.type_,
        name: bpf::name(&info.name),
        tag: info.tag,
        btf_id: info.btf_id,
        functions: functions.collect(),
        code,
        translated,
        lines: super::info::lines(&lines, &line_addresses),
        map_ids,
        ..BpfProgram::default()
    })
}

fn map(id: u32) -> io::Result<MapInfo> {
    let info = bpf::map_info(Object::Map.open(id)?.as_fd())?;
    let bpf::bpf_map_info { key_size, value_size, max_entries, .. } = info;
    let name = bpf::name(&info.name);
    Ok(MapInfo {
        map: BpfMap { id, kind: info.type_, name, key_size, value_size, max_entries },
        btf_id: info.btf_id,
        types: [info.btf_key_type_id, info.btf_value_type_id],
    })
}
