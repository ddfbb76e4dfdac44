//! The verifier's own figures and its reason, from its log at the level of statistics alone.

use std::time::Duration;

use perfdata::bpf_code::Submitted;
use perfdata::text;

use super::line::{self, number};

/// That of every kernel since 5.2. It stands in where a kernel names none.
const USUAL_LIMIT: u64 = 1_000_000;
/// The last ones are kept.
const MOST_MESSAGES: usize = 32;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Summary {
    pub walked: u64,
    pub limit: u64,
    pub states: u64,
    pub peak_states: u64,
    pub time: Duration,
    /// In bytes, for each function that the kernel has kept.
    stack_depths: Vec<u32>,
    /// Of the deepest chain of calls, where the kernel tells it. It rounds each frame up.
    deepest: Option<u32>,
    pub(super) messages: Vec<String>,
}

impl Summary {
    /// `None` if the verifier has not seen the program. The log may end with a NUL.
    pub fn parse(log: &[u8]) -> Option<Self> {
        let (mut summary, mut is_whole) = (Self::default(), false);
        let log = log.split(|&byte| byte == 0).next()?;
        let read = line::for_each(log, |line| {
            if line.starts_with(b"processed ") {
                is_whole = true;
                summary.walked = after(line, "processed ");
                summary.limit =
                    Some(after(line, "(limit ")).filter(|&it| it > 0).unwrap_or(USUAL_LIMIT);
                summary.states = after(line, "total_states ");
                summary.peak_states = after(line, "peak_states ");
            } else if line.starts_with(b"verification time ") {
                summary.time = Duration::from_micros(after(line, "time "));
            } else if line.starts_with(b"stack depth max ") {
                // It is 0 too if the verifier has not got that far.
                summary.deepest = Some(after(line, "max ") as u32).filter(|&it| it > 0);
            } else if let Some(depths) = line.strip_prefix(b"stack depth ") {
                // Newer kernels give a line to each function instead.
                let depths = depths.split(|&byte| byte == b'+');
                summary.stack_depths = depths.map_while(|mut it| number(&mut it)).collect();
            } else if line.starts_with(b"subprog ") && find(line, " insns_self ").is_some() {
                summary.stack_depths.push(after(line, " stack ") as u32);
            } else if !line.is_empty() && !line.starts_with(b"; ") {
                if summary.messages.len() == MOST_MESSAGES {
                    summary.messages.remove(0);
                }
                summary.messages.push(text::from_bytes(line).into_owned());
            }
        });
        (read.is_ok() && is_whole).then_some(summary)
    }

    /// The bytes of stack in the deepest chain of calls. `walked` has a count for each instruction,
    /// or is empty. Then the depth is `None` if it depends on which calls are dead.
    pub fn stack_depth(&self, program: &Submitted, walked: &[u64]) -> Option<u32> {
        if self.deepest.is_some() {
            return self.deepest;
        }
        let frames = self.stack_depths.iter().filter(|&&bytes| bytes > 0);
        if frames.clone().count() <= 1 {
            return Some(frames.sum());
        }
        (!walked.is_empty()).then(|| self.deepest_chain(program, walked))
    }

    fn deepest_chain(&self, program: &Submitted, walked: &[u64]) -> u32 {
        let was_walked = |at: usize| walked.get(at).is_none_or(|&count| count > 0);
        let mut starts = program.function_starts();
        if starts.len() != self.stack_depths.len() {
            // The kernel has removed the functions that are never called.
            starts.retain(|&start| was_walked(start as usize));
        }
        if starts.len() != self.stack_depths.len() {
            return self.stack_depths.iter().copied().max().unwrap_or(0);
        }
        let function = |at: usize| starts.partition_point(|&it| it as usize <= at).checked_sub(1);
        let code = program.instructions.iter().enumerate().filter(|(at, _)| was_walked(*at));
        let calls = code.filter_map(|(at, it)| {
            let callee = starts.binary_search(&it.function_target(at)?.try_into().ok()?).ok()?;
            Some((function(at)?, callee)).filter(|(caller, callee)| caller != callee)
        });
        let calls: Vec<_> = calls.collect();
        const MOST_FRAMES: usize = 16;
        let mut deepest = self.stack_depths.clone();
        for _ in 1..MOST_FRAMES {
            let below = deepest.clone();
            for &(caller, callee) in &calls {
                let chain = self.stack_depths[caller].saturating_add(below[callee]);
                deepest[caller] = deepest[caller].max(chain);
            }
        }
        deepest.into_iter().max().unwrap_or(0)
    }
}

/// What follows `label`.
pub(super) fn find<'a>(line: &'a [u8], label: &str) -> Option<&'a [u8]> {
    let at = line.windows(label.len()).position(|window| window == label.as_bytes())?;
    Some(&line[at + label.len()..])
}

fn after(line: &[u8], label: &str) -> u64 {
    find(line, label).and_then(|mut rest| number(&mut rest)).unwrap_or(0)
}
