//! Feeds bytes to each of perfbee's parsers, and uses what they make of them as the commands do.
//!
//! Nothing may panic, hang or use memory without bound. An input that does goes to
//! `findings/TARGET`, and the tests run it again.

mod recordings;
mod symbol_files;
mod verifier;

use std::fs;
use std::path::{Path, PathBuf};

pub use recordings::{btf, extension, recording, tracepoint};
pub use symbol_files::{demangle, elf, jit, kallsyms};
use symbols::SearchOptions;
pub use verifier::verifier_log;

thread_local! {
    /// Stands for the recorded machine, so that an input's paths lead to none of this one's files.
    static ROOT: tempfile::TempDir = tempfile::tempdir().unwrap();
}

fn search() -> SearchOptions {
    SearchOptions { symfs: Some(ROOT.with(|root| root.path().into())), ..SearchOptions::default() }
}

/// Puts a file on the recorded machine, and returns where it is on this one.
fn put(path: &str, data: &[u8]) -> PathBuf {
    let path = ROOT.with(|root| root.path().join(&path[1..]));
    fs::create_dir_all(path.parent().unwrap_or(Path::new("/"))).unwrap();
    fs::write(&path, data).unwrap();
    path
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    type Target = fn(&[u8]);

    const TARGETS: [(&str, Target); 10] = [
        ("recording", recording),
        ("extension", extension),
        ("btf", btf),
        ("tracepoint", tracepoint),
        ("jit", jit),
        ("elf", elf),
        ("go_table", elf),
        ("kallsyms", kallsyms),
        ("demangle", demangle),
        ("verifier_log", verifier_log),
    ];

    fn files_in(folder: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
        entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn no_seed_or_finding_makes_a_target_panic() {
        // The reader has threads of its own, whose panics would pass unseen.
        static PANICKED: AtomicBool = AtomicBool::new(false);
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.store(true, Ordering::Relaxed);
            report(panic);
        }));
        assert_eq!(files_in("fuzz_targets").len(), TARGETS.len());
        for (name, target) in TARGETS {
            for input in [files_in("seeds"), files_in(&format!("findings/{name}"))].concat() {
                println!("{name} {}", input.display());
                target(&fs::read(&input).unwrap());
                assert!(!PANICKED.load(Ordering::Relaxed));
            }
        }
    }
}
