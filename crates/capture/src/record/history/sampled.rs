//! Takes the source out of a snapshot where it was there only for samples that have been dropped.

use std::collections::{BTreeMap, BTreeSet};

use perfdata::btf::Btf;
use perfdata::extension::{BpfProgram, BpfRecord};
use rustc_hash::{FxHashMap, FxHashSet};

/// What a snapshot holds, as far as it bears on whose source it may have.
#[derive(Default)]
pub struct Contents {
    programs: BTreeMap<u32, BpfProgram>,
    pub kernel_frames: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Unsampled {
    programs: FxHashSet<u32>,
    /// For each BTF that a kept program uses, its lines' strings. `None` is all of them.
    strings: FxHashMap<u32, Option<Vec<u32>>>,
}

impl Contents {
    pub fn add(&mut self, program: BpfProgram) {
        self.programs.insert(program.id, program);
    }

    pub fn depends_on_samples(&self) -> bool {
        self.programs.values().any(|program| program.for_samples)
    }

    pub fn finish(self) -> Unsampled {
        let mut unsampled = Unsampled::default();
        for program in self.programs.values() {
            let is_sampled = |code| self.kernel_frames.range(code).next().is_some();
            if !program.for_samples {
                unsampled.strings.insert(program.btf_id, None);
            } else if program.addresses().any(is_sampled) {
                let strings = unsampled.strings.entry(program.btf_id).or_insert(Some(Vec::new()));
                strings.iter_mut().for_each(|strings| strings.extend(program.line_strings()));
            } else {
                unsampled.programs.insert(program.id);
            }
        }
        unsampled
    }
}

impl Unsampled {
    /// Returns whether anything is left of the record.
    pub fn take_out_of(&self, record: &mut BpfRecord) -> bool {
        match record {
            BpfRecord::Program(program) if self.programs.contains(&program.id) => {
                **program = program.withheld();
            }
            BpfRecord::Btf(btf) => match self.strings.get(&btf.id) {
                None => return false,
                Some(None) => {}
                Some(Some(strings)) => {
                    let Ok(data) = Btf::with_lines(&btf.data, strings.iter().copied()) else {
                        return false;
                    };
                    btf.data = data;
                }
            },
            _ => {}
        }
        true
    }
}
