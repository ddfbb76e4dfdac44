//! Names agree with perf's, but for the differences that docs/symbols.md lists.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use synthetic::mapping;

use super::{Frame, SCRIPT, Shown, UNKNOWN, record_by_perf, script, shell, write_samples};
use crate::support::{Scratch, perfs, succeed, workload};

/// The newest perf, which reads what the others record, and whether it is as good as 7.3. Debian's
/// 6.1 misnames stubs, leaves out C++ parameters and cannot unwind through a signal handler.
fn judge() -> (PathBuf, bool) {
    let version = |perf: &PathBuf| {
        let text = succeed(Scratch::new().command(perf).arg("--version")).stdout;
        let mut numbers =
            text.split([' ', '.', '-', '\n']).filter_map(|word| word.parse::<u32>().ok());
        (numbers.next(), numbers.next())
    };
    let perf = perfs().into_iter().max_by_key(version).unwrap();
    let is_new = version(&perf) >= (Some(7), Some(0));
    (perf, is_new)
}

fn both_scripts(scratch: &Scratch, perf: &Path, flags: &[&str]) -> Vec<(Vec<Frame>, Vec<Frame>)> {
    let theirs = Shown::from(succeed(scratch.command(perf).args(SCRIPT).args(flags)));
    let ours = script(scratch, flags);
    assert_eq!(ours.stacks.len(), theirs.stacks.len());
    ours.stacks.into_iter().zip(theirs.stacks).collect()
}

fn is_stub(symbol: &str) -> bool {
    symbol.ends_with("@plt") || symbol == ".plt"
}

/// What other tests load comes and goes unannounced, and may be in any kernel stack.
fn is_generated(frame: &Frame) -> bool {
    frame.dso == UNKNOWN || frame.symbol.starts_with("bpf_")
}

#[test]
fn on_fresh_recordings_by_each_perf() {
    host_only!();
    let (judge, is_new) = judge();
    let flags: &[&str] = if is_new { &[] } else { &["--no-demangle"] };
    let (callers, signal) = (workload("callers"), if is_new { "signal" } else { "" });
    let job = format!(
        "for mode in sort {signal} thread clock stubs; do {callers} $mode 30; done; {} 30
         dd if=/dev/zero of=/dev/null bs=64k count=60000",
        workload("spin")
    );
    for (perf, call_graph) in
        perfs().into_iter().flat_map(|perf| [(perf.clone(), "fp"), (perf, "dwarf")])
    {
        let scratch = Scratch::new();
        let options = ["-e", "cpu-clock", "--call-graph", call_graph];
        record_by_perf(&scratch, &perf, &options, &["sh", "-ec", &job]);
        let mut compared = BTreeMap::<String, usize>::new();
        for (ours, theirs) in both_scripts(&scratch, &judge, flags) {
            // Elsewhere perf's unwinder may stop early, or run on into what is no frame.
            let is_whole = ["burn", "heavy"].contains(&&*ours[0].symbol);
            let in_kernel =
                ours.iter().take_while(|frame| frame.dso == "[kernel.kallsyms]").count();
            let depth = if is_whole || call_graph == "fp" { usize::MAX } else { in_kernel.max(1) };
            assert!(!(is_whole && is_new) || ours.len() == theirs.len(), "{ours:#?}{theirs:#?}");
            for (index, (our, their)) in ours.iter().zip(&theirs).take(depth).enumerate() {
                // perf looks up a return address itself, which may be just past its function.
                let past_the_end = index > 0
                    && their.offset.is_none_or(|offset| offset == 0)
                    && our.offset != Some(0);
                let excused = past_the_end || !is_new && is_stub(&our.symbol) || is_generated(our);
                assert!(
                    our == their || excused,
                    "{perf:?} {call_graph} frame {index}: {ours:#?}{theirs:#?}"
                );
                *compared.entry(our.symbol.clone()).or_default() += usize::from(our == their);
            }
        }
        for name in ["burn", "heavy", "work", "main", "labs", "vfs_read"] {
            assert!(compared.get(name) > Some(&0), "{name} in {compared:?}");
        }
        assert_same_report(&scratch, &judge, flags);
    }
}

fn assert_same_report(scratch: &Scratch, perf: &Path, flags: &[&str]) {
    let args = [
        "report",
        "--stdio",
        "--no-inline",
        "--no-children",
        "-g",
        "none",
        "-n",
        "-t",
        "|",
        "--sort",
        "dso,sym",
    ];
    let rows = |text: String| {
        let mut rows = BTreeMap::<_, u64>::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            if let [_, samples, dso, symbol, ..] =
                line.split('|').map(str::trim).collect::<Vec<_>>()[..]
            {
                *rows.entry((dso.to_owned(), symbol[4..].to_owned())).or_default() +=
                    samples.parse::<u64>().unwrap();
            }
        }
        rows
    };
    let ours = rows(succeed(scratch.perfbee(&args).args(flags)).stdout);
    let theirs = rows(succeed(scratch.command(perf).args(args).args(flags)).stdout);
    assert_eq!(ours.values().sum::<u64>(), theirs.values().sum::<u64>());
    assert!(ours.keys().any(|(_, symbol)| symbol == "burn"), "{ours:?}");
    for ((dso, symbol), samples) in ours {
        let is_unnamed = symbol.starts_with("0x") || symbol.starts_with(&format!("{dso}+0x"));
        let excused = is_stub(&symbol) || is_unnamed || symbol.starts_with("bpf_");
        assert!(
            excused || theirs.get(&(dso.clone(), symbol.clone())) == Some(&samples),
            "{samples} in {dso} {symbol}: {theirs:?}"
        );
    }
}

/// A recording falls on few functions. This asks for all of some real libraries.
#[test]
fn all_through_the_systems_libraries() {
    host_only!();
    let (judge, is_new) = judge();
    let flags: &[&str] = if is_new { &[] } else { &["--no-demangle"] };
    let scratch = Scratch::new();
    let libraries = shell(
        &scratch,
        "ldd $(command -v perf) | grep -oE '/[^ ]*/(ld-linux|libc\\.|libstdc)[^ ]*' | xargs realpath",
    );
    assert_eq!(libraries.lines().count(), 3, "{libraries}");
    for library in libraries.lines() {
        let code = shell(
            &scratch,
            &format!("readelf -lW {library} | awk '/LOAD.* R E / {{ print $2, $5 }}'"),
        );
        let hex = |number: &str| u64::from_str_radix(&number[2..], 16).unwrap();
        let [offset, len] = code.split_whitespace().map(hex).collect::<Vec<_>>()[..] else {
            panic!("{code}")
        };
        let start = 1 << 40;
        let addresses: Vec<_> = (start..start + len).step_by(61).collect();
        write_samples(
            &scratch,
            Default::default(),
            &[mapping(library, start, len, offset, None)],
            &addresses,
        );
        let both = both_scripts(&scratch, &judge, flags);
        let differ = |(ours, theirs): &&(Vec<Frame>, Vec<Frame>)| {
            ours != theirs && (is_new || !is_stub(&ours[0].symbol))
        };
        let different: Vec<_> = both.iter().filter(differ).collect();
        assert!(
            different.is_empty(),
            "{} in {library}: {:#?}",
            different.len(),
            &different[..different.len().min(20)]
        );
        assert!(both.iter().filter(|(ours, _)| ours[0].symbol != UNKNOWN).count() * 2 > both.len());
    }
}
