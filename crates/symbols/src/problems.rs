//! Why symbols are missing, gathered into one notice for each cause.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use perfdata::extension::{Notice, NoticeCode, NoticeSubject};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    WrongBinary,
    WrongBinaryUsed,
    MissingBinary,
    UnverifiedBinary,
    UnverifiedDebugFile,
    MissingKernelSymbols,
    AmbiguousJitMap,
    MissingJitMap,
    UnnamedPython,
    StrippedBinary,
    MissingSplitDwarf,
    FoldedFunction,
    DebuginfodFailed,
}

const MOST_NAMED: usize = 8;

/// One case of a problem.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    problem: Problem,
    /// What the notice lists.
    text: String,
    binary: Option<String>,
    pid: Option<u32>,
}

impl Problem {
    pub fn of_recording(self, text: &str) -> Finding {
        Finding { problem: self, text: text.into(), binary: None, pid: None }
    }

    pub fn of_binary(self, path: &str) -> Finding {
        self.in_binary(path, path)
    }

    pub fn in_binary(self, path: &str, text: &str) -> Finding {
        Finding { binary: Some(path.into()), ..self.of_recording(text) }
    }

    pub fn in_process(self, pid: u32, text: String) -> Finding {
        Finding { problem: self, text, binary: None, pid: Some(pid) }
    }
}

/// Sorted, so that a notice reads the same whichever thread came first.
#[derive(Default)]
pub struct Problems(Mutex<BTreeSet<Finding>>);

impl Problems {
    fn all(&self) -> MutexGuard<'_, BTreeSet<Finding>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, finding: Finding) {
        self.all().insert(finding);
    }

    /// Each is added again if it is met again.
    pub fn forget_those_of_processes(&mut self) {
        self.all().retain(|finding| {
            matches!(
                finding.problem,
                Problem::MissingKernelSymbols
                    | Problem::UnverifiedBinary
                    | Problem::DebuginfodFailed
            )
        });
    }

    /// With `current`, the problems that a later look-up may still end.
    pub fn notices(&self, mut current: Vec<Finding>) -> Vec<Notice> {
        current.extend(self.all().iter().cloned());
        current.sort();
        let alike = current.chunk_by(|a, b| a.problem == b.problem);
        alike.map(|all| notice(all[0].problem, &list(all)).about(subject(all))).collect()
    }
}

fn subject(findings: &[Finding]) -> NoticeSubject {
    let binaries: Option<BTreeSet<_>> = findings.iter().map(|it| it.binary.clone()).collect();
    let pids: Option<BTreeSet<_>> = findings.iter().map(|it| it.pid).collect();
    match (binaries, pids) {
        (Some(paths), _) => NoticeSubject::Binaries(paths.into_iter().collect()),
        (_, Some(pids)) => NoticeSubject::Processes(pids.into_iter().collect()),
        (None, None) => NoticeSubject::Recording,
    }
}

fn list(findings: &[Finding]) -> String {
    let mut subjects: Vec<_> = findings.iter().map(|it| it.text.as_str()).collect();
    subjects.dedup();
    let named = subjects[..subjects.len().min(MOST_NAMED)].join(", ");
    match subjects.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn notice(problem: Problem, list: &str) -> Notice {
    const GET_IT: &str = "run `perfbee archive` on the machine that recorded, put the recorded build under --symfs DIR, or set DEBUGINFOD_URLS";
    let (warning, code, text) = match problem {
        Problem::WrongBinary => (
            true,
            NoticeCode::WrongBinary,
            format!(
                "a file is not the one that was recorded, so its symbols are not used: {list}; {GET_IT}"
            ),
        ),
        Problem::WrongBinaryUsed => (
            true,
            NoticeCode::WrongBinary,
            format!(
                "names are wrong in {list}: its build id came only after its samples, and is not that of the file; {GET_IT}"
            ),
        ),
        Problem::MissingBinary => {
            (true, NoticeCode::MissingBinary, format!("no symbols for {list}; {GET_IT}"))
        }
        Problem::UnverifiedBinary => (
            true,
            NoticeCode::UnverifiedBinary,
            format!(
                "names may be wrong in {list}: it has no build id in the recording, and may have been replaced since; link it with -Wl,--build-id"
            ),
        ),
        Problem::UnverifiedDebugFile => (
            true,
            NoticeCode::UnverifiedBinary,
            format!(
                "names may be wrong in {list}: its debug file has its build id, but not the checksum in its debuglink; if that file is of this build, link it again with objcopy"
            ),
        ),
        Problem::MissingKernelSymbols => (
            true,
            NoticeCode::MissingKernelSymbols,
            format!(
                "no symbols for {list}; pass --kallsyms with a copy of the recorded boot's /proc/kallsyms made as root, or --vmlinux"
            ),
        ),
        Problem::AmbiguousJitMap => (
            true,
            NoticeCode::AmbiguousJitMap,
            format!(
                "names may be wrong in {list}: its JIT put several functions at one sampled address, and its map does not tell when; record with perfbee while the runtime writes each line at once, or use a jitdump with -k monotonic (node --perf-prof)"
            ),
        ),
        Problem::MissingJitMap => {
            (false, NoticeCode::MissingJitMap, format!("no names for JIT-compiled code in {list}"))
        }
        Problem::UnnamedPython => (
            false,
            NoticeCode::MissingJitMap,
            format!(
                "Python functions have no names in {list}; record with perfbee record -g as root, or else run Python 3.12 or later with -X perf"
            ),
        ),
        Problem::StrippedBinary => (
            false,
            NoticeCode::StrippedBinary,
            format!(
                "some functions have no name in stripped {list}; install the debug package (-dbgsym or -debuginfo), or set DEBUGINFOD_URLS"
            ),
        ),
        Problem::MissingSplitDwarf => (
            false,
            NoticeCode::MissingSplitDwarf,
            format!(
                "inlined functions are missing in {list}: it was built with -gsplit-dwarf; put that build's .dwp or .dwo files beside it"
            ),
        ),
        Problem::FoldedFunction => (
            false,
            NoticeCode::FoldedFunction,
            format!(
                "the compiler or linker gave one copy of code to several functions, so the cost of all is shown under {list}; to tell them apart, build without --icf and with -fno-ipa-icf"
            ),
        ),
        Problem::DebuginfodFailed => (
            false,
            NoticeCode::DebuginfodFailed,
            format!("debuginfod failed: {list}; check DEBUGINFOD_URLS"),
        ),
    };
    Notice { warning, ..Notice::note(code, text) }
}
