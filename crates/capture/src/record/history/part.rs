//! What a file that is a part of a longer recording says of itself.

use std::collections::BTreeMap;
use std::io;

use perfdata::extension::{BpfBtf, BpfProgram, BpfRecord, BpfStats};
use perfdata::{Extension, Features, Writer};
use rustc_hash::FxHashMap;

use crate::record::summary::{SampleStats, Summary};

/// What is gathered for the header.
#[derive(Default)]
pub struct Seen {
    pub stats: SampleStats,
    programs: BTreeMap<u32, BpfProgram>,
    btfs: BTreeMap<u32, BpfBtf>,
}

impl Seen {
    pub fn add(&mut self, extension: Extension) {
        match extension {
            Extension::Bpf(BpfRecord::Program(saved)) if !saved.code.is_empty() => {
                self.programs.insert(saved.id, *saved);
            }
            Extension::Bpf(BpfRecord::Btf(btf)) => drop(self.btfs.insert(btf.id, btf)),
            _ => {}
        }
    }

    pub fn close(self, writer: Writer, mut features: Features) -> io::Result<Summary> {
        features.sample_time = self.stats.span;
        features.bpf_programs = self.programs.into_values().collect();
        features.bpf_btfs = self.btfs.into_values().collect();
        let bytes = writer.finish(&features)?;
        Ok(Summary { samples: self.stats.samples, bytes, notices: Vec::new() })
    }
}

/// Makes the counts of BPF programs' runs begin where the file does.
pub fn leave_out_earlier(extension: &mut Extension, earlier: &FxHashMap<u32, BpfStats>) {
    let Extension::Bpf(BpfRecord::Stats(all)) = extension else { return };
    for runs in all {
        let Some(earlier) = earlier.get(&runs.program) else { continue };
        runs.from = earlier.until;
        runs.runs = runs.runs.saturating_sub(earlier.runs);
        runs.nanoseconds = runs.nanoseconds.saturating_sub(earlier.nanoseconds);
        runs.recursion_misses = runs.recursion_misses.saturating_sub(earlier.recursion_misses);
    }
}
