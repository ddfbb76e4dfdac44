//! Saves each program, BTF object and map once, however often and by whichever way it is read.

use std::collections::hash_map::Entry;

use perfdata::extension::{BpfBtf, BpfProgram, BpfRecord};
use rustc_hash::FxHashMap;

use super::info::ProgramInfo;
use super::names::Cache;
use super::recent::Recent;
use crate::sys::{bpf, settings};

#[derive(Default)]
pub struct Store {
    pub output: Vec<BpfRecord>,
    pub missed: u64,
    /// Line tables were left out because they are wrong, and not only those of our own programs.
    pub lines_dropped: bool,
    may_be_blinded: bool,
    names: Cache,
    programs: Recent,
    btfs: Recent,
    maps: Recent,
    /// Programs that were loaded and are not saved, as far as their load records describe them.
    expected: Vec<BpfProgram>,
    outlined: Recent,
    /// Only for a live view or a `Selection`, which drop a BTF object with its last program.
    btf_users: Option<BtfUsers>,
}

#[derive(Default)]
struct BtfUsers {
    by_program: FxHashMap<u32, u32>,
    counts: FxHashMap<u32, u32>,
}

impl Store {
    pub fn new(live: bool) -> Self {
        let may_be_blinded = settings::sysctl("net.core.bpf_jit_harden") != Some(0);
        Self { may_be_blinded, btf_users: live.then(BtfUsers::default), ..Self::default() }
    }

    pub fn has(&self, program: u32) -> bool {
        self.programs.contains(program)
    }

    pub fn needs_btf(&self, id: u32) -> bool {
        !self.btfs.contains(id)
    }

    /// Returns the name of each function, as the kernel's symbols have it.
    pub fn save(&mut self, info: ProgramInfo) -> Vec<String> {
        let ProgramInfo { mut program, maps, btf } = info;
        let btf_id = program.btf_id;
        let read = || btf.or_else(|| bpf::btf_by_id(btf_id).ok());
        let names = if btf_id == 0 { None } else { self.names.get(btf_id, read) };
        let name_of = |index| match names.and_then(|names| names.function(&program, index)) {
            Some(name) => name.to_owned(),
            None if index == 0 => program.name.clone(),
            None => "F".to_owned(),
        };
        let functions: Vec<String> = (0..program.functions.len().max(1)).map(name_of).collect();
        if !self.programs.insert(program.id) {
            return functions;
        }
        if let Some(names) = names
            && self.btfs.insert(btf_id)
        {
            self.output.push(BpfRecord::Btf(BpfBtf { id: btf_id, data: names.data.clone() }));
        }
        // A live view drops a map with its last program, and a pinned one may get another.
        let is_live = self.btf_users.is_some();
        for mut info in maps.into_iter().filter(|info| is_live || self.maps.insert(info.map.id)) {
            if let Some(whole) = names.and_then(|names| names.map(&info)) {
                info.map.name = whole.to_owned();
            }
            self.output.push(BpfRecord::Map(info.map));
        }
        if let Some(users) = &mut self.btf_users {
            users.by_program.insert(program.id, btf_id);
            *users.counts.entry(btf_id).or_default() += 1;
        }
        self.missed -= u64::from(self.outlined.remove(program.id));
        program.name.clone_from(&functions[0]);
        program.functions.retain(|function| function.len > 0);
        if self.may_be_blinded && has_shifted_lines(&program) {
            self.lines_dropped |= !program.name.starts_with("perfbee_");
            program.lines = Vec::new();
        }
        self.output.push(BpfRecord::Program(Box::new(program)));
        functions
    }

    /// `outline` stands in for the program, unless that is saved by the end of the round.
    pub fn expect(&mut self, outline: BpfProgram) {
        if !self.has(outline.id) {
            self.expected.push(outline);
        }
    }

    pub fn unloaded(&mut self, program: u32) {
        if let Some(users) = &mut self.btf_users
            && let Some(btf) = users.by_program.remove(&program)
            && let Entry::Occupied(mut count) = users.counts.entry(btf)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                self.btfs.remove(btf);
            }
        }
    }

    pub fn take(&mut self) -> Vec<BpfRecord> {
        for outline in self.expected.drain(..) {
            if !self.programs.contains(outline.id) && self.outlined.insert(outline.id) {
                self.missed += 1;
                self.output.push(BpfRecord::Program(Box::new(outline)));
            }
        }
        std::mem::take(&mut self.output)
    }
}

/// The JIT hides constants by adding instructions. It counts their places from the start of each
/// function but moves the lines of the whole program, which leaves them at the wrong addresses.
fn has_shifted_lines(program: &BpfProgram) -> bool {
    program.functions.iter().any(|function| {
        let first = program.lines.iter().find(|line| line.address == function.address);
        first.is_some_and(|line| line.instruction != function.instruction)
    })
}
