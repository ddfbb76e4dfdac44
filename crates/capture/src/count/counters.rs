//! Loads the counted form of a program, and reads its counters.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering;

use libbpf_rs::libbpf_sys as raw;
use perfdata::bpf_code::{CALL, Submitted, callee};
use perfdata::extension::BpfCounts;
use rustix::mm::ProtFlags;

use super::flow::{Flow, Surroundings};
use super::rewrite::{Counted, Plan, rewrite};
use crate::loads::Load;
use crate::sys::memory::Mapping;
use crate::sys::{bpf, btf};

/// The verifier's reason for a refusal, its totals and nothing else.
const STATISTICS_ONLY: u32 = 4;
const LOG_BYTES: usize = 1 << 20;

pub struct Counters {
    pub around: Surroundings,
    plan: Plan,
    /// It keeps the map, and so the counts, after the program is gone.
    values: Mapping,
}

impl Counters {
    /// Returns the counted program too, or why there is none.
    pub fn load(original: &Load) -> Result<(Self, OwnedFd), String> {
        let program = &original.program;
        if original.is_signed() {
            return Err("it is signed, so no other form of it can be loaded".into());
        }
        let table_targets = original.jump_tables.values().flatten().copied().collect();
        let around = Surroundings { table_targets, throw: throw(program) };
        let flow = Flow::new(program, &around).map_err(|error| error.to_string())?;
        let attempt = |tallies| {
            let counted = rewrite(&flow, tallies).map_err(|error| (error.to_string(), tallies))?;
            let loaded = submit(original, &counted);
            loaded.map(|it| (counted.plan, it)).map_err(|why| (why, counted.has_tallies))
        };
        // A tally changes the state that the verifier compares from one turn of a loop to the next.
        let (plan, (values, loaded)) = match attempt(true) {
            Err((_, true)) => attempt(false),
            other => other,
        }
        .map_err(|(why, _)| why)?;
        Ok((Self { around, plan, values }, loaded))
    }

    /// Without the hits of lines.
    pub fn read(&self) -> BpfCounts {
        let values = self.values.words().iter().map(|it| it.load(Ordering::Relaxed));
        self.plan.counts(&values.collect::<Vec<_>>())
    }
}

/// The kernel's types take a while to read, and few programs call its functions.
fn throw(program: &Submitted) -> Option<u32> {
    let mut code = program.instructions.iter();
    code.find(|it| it.code == CALL && it.source == callee::KERNEL_FUNCTION)?;
    btf::kernel_btf()?.find("bpf_throw", raw::BTF_KIND_FUNC)
}

fn submit(original: &Load, counted: &Counted) -> Result<(Mapping, OwnedFd), String> {
    let no_map = |error: io::Error| format!("cannot make a map for its counters: {error}");
    let bytes = 8 * counted.plan.counters().max(1);
    let (kind, flags) = (raw::BPF_MAP_TYPE_ARRAY, raw::BPF_F_MMAPABLE);
    let map = bpf::create_array(kind, c"perfbee_counts", bytes as u32, 1, flags).map_err(no_map)?;
    let values = Mapping::new(map.as_fd(), 0, bytes, ProtFlags::READ).map_err(no_map)?;

    let mut load = original.clone();
    counted.apply(&mut load.program, &mut load.relocations, map.as_raw_fd());
    load.jump_tables.values_mut().flatten().for_each(|at| *at = counted.target_of(*at));
    let mut log = vec![0; LOG_BYTES];
    match load.load_with_log(STATISTICS_ONLY, &mut log) {
        Ok(program) => Ok((values, program)),
        Err(error) => Err(refusal(&bpf::text(&log), &error)),
    }
}

fn refusal(log: &str, error: &io::Error) -> String {
    let is_total = |line: &str| {
        let starts = ["processed ", "verification time", "stack depth", "insns processed"];
        line.is_empty() || starts.iter().any(|start| line.starts_with(start))
    };
    let reason = match log.lines().map(str::trim).find(|line| !is_total(line)) {
        Some(line) => line.trim_end_matches('.').to_owned(),
        // Older kernels log nothing for this.
        None if error.raw_os_error() == Some(libc::E2BIG) => "too many maps or instructions".into(),
        None => error.to_string(),
    };
    format!("the verifier refuses it with counters ({reason})")
}
