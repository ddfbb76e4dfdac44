//! Whole names, from BTF. The kernel's own copies stop at 15 characters.

use std::collections::VecDeque;

use perfdata::btf::{Btf, MapDefinition};
use perfdata::extension::BpfProgram;
use perfdata::text;
use rustc_hash::FxHashMap;

use super::info::MapInfo;

const LONGEST_KERNEL_NAME: usize = 15;
const CACHE_BYTES: usize = 4 << 20;
/// Those of libbpf's probes are tiny, and would pile up for hours.
const CACHE_OBJECTS: usize = 256;

pub struct Names {
    pub id: u32,
    pub data: Vec<u8>,
    functions: FxHashMap<u32, String>,
    maps: Vec<MapDefinition>,
}

/// The BTF objects that were used last. An object's programs are loaded one after another.
#[derive(Default)]
pub struct Cache {
    recent: VecDeque<Names>,
    bytes: usize,
}

impl Cache {
    pub fn get(&mut self, id: u32, read: impl FnOnce() -> Option<Vec<u8>>) -> Option<&Names> {
        if let Some(index) = self.recent.iter().rposition(|names| names.id == id) {
            return self.recent.get(index);
        }
        let names = Names::parse(id, read()?)?;
        self.bytes += names.data.len();
        while (self.bytes > CACHE_BYTES || self.recent.len() >= CACHE_OBJECTS)
            && let Some(oldest) = self.recent.pop_front()
        {
            self.bytes -= oldest.data.len();
        }
        self.recent.push_back(names);
        self.recent.back()
    }
}

impl Names {
    fn parse(id: u32, data: Vec<u8>) -> Option<Self> {
        let btf = Btf::parse(&data).ok()?;
        let functions = btf.functions().map(|(id, name)| (id, text::from_bytes(name).into_owned()));
        Some(Self { id, functions: functions.collect(), maps: btf.maps(), data })
    }

    pub fn function(&self, program: &BpfProgram, index: usize) -> Option<&str> {
        self.functions.get(&program.functions.get(index)?.type_id).map(String::as_str)
    }

    /// The one declared map that fits what the kernel says of this one.
    pub fn map(&self, info: &MapInfo) -> Option<&str> {
        let map = &info.map;
        if map.name.len() < LONGEST_KERNEL_NAME {
            return None;
        }
        let mut fitting: Vec<_> =
            self.maps.iter().filter(|declared| declared.name.starts_with(&map.name)).collect();
        // A loader may change any of these, so they only settle ties.
        let tests: [&dyn Fn(&MapDefinition) -> bool; 3] = [
            &|declared| declared.kind == map.kind,
            &|declared| info.btf_id == self.id && declared.types == info.types,
            &|declared| declared.max_entries == map.max_entries,
        ];
        for test in tests {
            if fitting.iter().any(|declared| test(declared)) {
                fitting.retain(|declared| test(declared));
            }
        }
        match fitting[..] {
            [only] => Some(&only.name),
            _ => None,
        }
    }
}
