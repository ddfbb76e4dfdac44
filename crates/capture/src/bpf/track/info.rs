//! What the kernel tells of a program, by either way.

use perfdata::extension::{BpfLine, BpfMap, BpfProgram};

/// A program, with its BTF unless that was read before.
pub struct ProgramInfo {
    pub program: BpfProgram,
    pub maps: Vec<MapInfo>,
    pub btf: Option<Vec<u8>>,
}

pub struct MapInfo {
    pub map: BpfMap,
    pub btf_id: u32,
    /// Of the key and of the value.
    pub types: [u32; 2],
}

/// Joins the kernel's two arrays about lines.
pub fn lines(infos: &[[u32; 4]], addresses: &[u64]) -> Vec<BpfLine> {
    let joined = infos.iter().zip(addresses).filter(|&(_, &address)| address != 0);
    joined.map(|(&[a, b, c, d], &address)| BpfLine::from((address, a, b, c, d))).collect()
}
