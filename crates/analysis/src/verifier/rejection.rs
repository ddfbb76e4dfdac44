//! Why the verifier rejected a program, and where.

use perfdata::bpf_code::{EXIT, Submitted};
use perfdata::text;

use super::line::number;
use super::summary::{Summary, find};
use super::walk::Walk;

/// How the messages start that say that the walk was too long, and not that something is unsafe.
const TOO_LARGE: [&str; 2] = ["BPF program is too large", "The sequence of "];
/// Words in the messages about a program's exit. Any other that follows the last exit is of a later
/// pass, such as the sum of the stack frames.
const ABOUT_EXIT: [&str; 7] =
    ["r0", "exit", "return", "unreleased", "reference", "missing", "lock"];

#[derive(Debug, Clone, PartialEq)]
pub struct Rejection {
    /// In the kernel's words.
    pub reason: Vec<String>,
    /// What a message means that a loader has caused on purpose.
    pub hint: Option<&'static str>,
    pub is_too_large: bool,
    /// The instruction that is at fault, if one is.
    pub at: Option<u32>,
    /// Whether the last path of the walk leads there.
    pub has_path: bool,
}

impl Rejection {
    pub fn find(program: &Submitted, summary: &Summary, walk: &Walk) -> Self {
        let last_words = text::from_bytes(&walk.last_words);
        // The short log also has what the verifier remarked on its way, and got past.
        let is_last = |message: &&String| last_words.lines().any(|line| line.ends_with(&**message));
        let mut reason: Vec<_> = summary.messages.iter().filter(is_last).cloned().collect();
        if reason.is_empty() {
            reason.clone_from(&summary.messages);
        }
        // libbpf writes over such a message in the long log, so it is not among the last words.
        if let Some(provoked) = reason.iter().rfind(|line| hint(line).is_some()) {
            reason = vec![provoked.clone()];
        }
        let says = |words: &[&str]| {
            reason.iter().any(|line| words.iter().any(|it| line.to_lowercase().contains(it)))
        };
        let is_too_large =
            reason.iter().any(|line| TOO_LARGE.iter().any(|it| line.starts_with(it)));

        let last =
            walk.path().next_back().filter(|_| walk.is_whole && !is_too_large && !walk.is_pruned);
        let last =
            last.filter(|&at| program.instructions[at as usize].code != EXIT || says(&ABOUT_EXIT));
        // The passes before the walk name their instruction.
        let named = |line: &String| number(&mut find(line.as_bytes(), "insn ")?);
        let named = reason.iter().find_map(named).filter(|_| summary.walked == 0);
        let at = last.or(named).filter(|&at| (at as usize) < program.instructions.len());

        let hint = reason.iter().find_map(|line| hint(line));
        // Kernels since 7.3 explain at length, under a line that sums it up.
        let headline = last_words.lines().find_map(|it| it.strip_prefix("Verification failed: "));
        reason.extend(headline.filter(|_| !is_too_large).map(Into::into));
        // libbpf writes what it was looking for into the log.
        reason.extend(
            last_words.lines().find(|it| it.starts_with("failed to resolve")).map(Into::into),
        );
        Self { reason, hint, is_too_large, at, has_path: last.is_some() }
    }
}

/// Loaders put a call of a helper that no kernel has in the place of what they cannot relocate.
fn hint(message: &str) -> Option<&'static str> {
    match number(&mut find(message.as_bytes(), "unknown#")?)? {
        0xbad_2310_u32 => Some("a CO-RE relocation here has no match in this kernel's types"),
        2_001_000_000..2_002_000_000 => Some("the map that is used here was not created"),
        2_002_000_000..2_003_000_000 => Some("this kernel lacks the kfunc that is called here"),
        _ => None,
    }
}
