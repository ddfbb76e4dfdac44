//! `record --bpf-count`: exact counts of BPF instructions, in place of samples.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use capture::count::{Counting, Counts};
use capture::loads::Loads;
use capture::record::Control;
use capture::target::{Stdout, Target};
use perfdata::extension::{Notice, NoticeCode};

use crate::destination::shown;

#[derive(clap::Args)]
#[group(id = "count_flags")]
pub struct Args {
    /// Take no samples, but count exactly how often each line runs in the BPF programs that the
    /// command loads
    #[arg(long, requires = "command")]
    #[arg(conflicts_with_all = ["event", "freq", "count", "call_graph", "mmap_pages", "clockid"])]
    #[arg(conflicts_with_all = ["pid", "tid", "all_cpus", "cpu", "cgroup", "no_inherit"])]
    #[arg(conflicts_with_all = ["all_cgroups", "overwrite", "bpf_stats", "bpf_capture", "off_cpu_flags"])]
    #[arg(conflicts_with_all = ["uid", "delay", "control"])]
    pub bpf_count: bool,
}

/// Runs the command to its end, or until a signal. Returns its status only if it ended by itself.
pub fn run(
    words: &[OsString],
    stdout: Stdout,
    catch_signals: fn() -> io::Result<Control>,
) -> Result<(Counts, Option<ExitStatus>)> {
    let (mut loads, target) = Loads::of_children(|| Target::new(None, words, stdout))?;
    let (mut target, control, mut counting) = (target?, catch_signals()?, Counting::default());
    target.start()?;
    while !target.wait(None, &[loads.as_fd(), control.wake_fd()]) && !control.is_stopped() {
        control.clear_wakeups();
        if let Some(request) = loads.next(Duration::ZERO).context("cannot watch BPF loads")? {
            counting.answer(request);
        }
    }
    // From here on, loads go on as they are made.
    drop(loads);
    let status = target.finish().filter(|_| !control.is_stopped());
    let mut counts = counting.counts();
    if counts.programs == 0 && counts.notices.is_empty() {
        let text = "the command loaded no BPF program while it ran; it needs the right to, and a \
                    daemon must stay in the foreground";
        counts.add(Notice::warning(NoticeCode::BpfNotCounted, text));
    }
    counting.left_loaded().into_iter().for_each(|notice| counts.add(notice));
    Ok((counts, status))
}

pub fn written(Counts { programs, instructions, .. }: &Counts, path: &Path) -> String {
    let plural = if *programs == 1 { "" } else { "s" };
    format!(
        "wrote {instructions} instructions of {programs} BPF program{plural} to {}",
        shown(path)
    )
}
