//! Sort keys that say in what state a row's time was spent, and because of whom.

use perfdata::extension::{UNSEEN_TASK, wait_flag};

use super::Kind;
use crate::marker::STILL_WAITING;
use crate::profile::{Cause, Interrupt};
use crate::{Context, LocationId, Profile, Recording, Row, UNKNOWN};

/// For a row that the key is not about.
const NONE: &str = "-";

fn kind(recording: &Recording, row: &Row) -> Option<Kind> {
    recording.events().get(usize::from(row.event)).and_then(Kind::of)
}

pub fn state(recording: &Recording, row: &Row) -> &'static str {
    match kind(recording, row) {
        Some(Kind::Blocked) => "blocked",
        Some(Kind::Runnable) => "runnable",
        _ => "running",
    }
}

fn cause(recording: &Recording, profile: &Profile, row: &Row, of: Kind) -> Result<Cause, String> {
    if kind(recording, row) != Some(of) {
        return Err(NONE.into());
    }
    let absent = match row.wait {
        wait if wait.has(wait_flag::IDLE) => "[idle]",
        wait if wait.has(wait_flag::CUT) => STILL_WAITING,
        _ => UNKNOWN,
    };
    profile.waits.cause(row.wait).ok_or_else(|| absent.into())
}

fn thread_name(recording: &Recording, cause: Cause) -> String {
    let thread = recording.thread(cause.thread);
    match thread.tid {
        UNSEEN_TASK => format!("?:{}", thread.comm),
        tid => format!("{tid}:{}", thread.comm),
    }
}

/// How many frames of the waker's stack are an interrupt's, if it was one. A softirq that a thread
/// runs for itself, as on the loopback device, is that thread's doing.
fn interrupt_frames(recording: &Recording, profile: &Profile, cause: Cause) -> Option<usize> {
    let stack = profile.stack(cause.stack);
    let is_entry = |at| Context::of(recording, &[at]) == Context::Irq;
    let entry = stack.iter().copied().position(is_entry).map(|index| index + 1);
    // The idle task wakes nobody by itself.
    entry.or((recording.thread(cause.thread).tid == 0).then_some(stack.len()))
}

/// Parts of the names of kernel functions. The one nearest to the wake-up decides.
const SOURCES: [(Interrupt, &[&str]); 3] = [
    (Interrupt::Disk, &["blk_", "bio_endio", "_end_io", "nvme_", "scsi_", "virtblk_"]),
    (Interrupt::Network, &["net_rx_action", "net_tx_action", "napi_", "netif_receive"]),
    (Interrupt::Timer, &["hrtimer_", "call_timer_fn", "run_timer", "process_timeout"]),
];

/// What raised the interrupt with these frames, or else the function in it that woke the thread.
fn source(recording: &Recording, frames: &[LocationId]) -> String {
    let names = frames.iter().filter_map(|&at| Some(&recording.symbol(at)?.name));
    let of =
        |name: &str| SOURCES.iter().find(|(_, parts)| parts.iter().any(|it| name.contains(it)));
    match names.into_iter().find_map(|name| of(name)) {
        Some((source, _)) => source.name().into(),
        None => recording.function(frames[0]).name().into(),
    }
}

/// The thread that ended the sleep, or `[interrupt]` and its source.
pub fn waker(recording: &Recording, profile: &Profile, row: &Row) -> String {
    if let Some(source) = row.wait.interrupt.filter(|&it| it != Interrupt::Other) {
        return format!("[interrupt] {}", source.name());
    }
    let cause = match cause(recording, profile, row, Kind::Blocked) {
        Ok(cause) => cause,
        Err(name) => return name,
    };
    match interrupt_frames(recording, profile, cause) {
        Some(len) => {
            format!("[interrupt] {}", source(recording, &profile.stack(cause.stack)[..len]))
        }
        None => thread_name(recording, cause),
    }
}

/// The waker's functions, the innermost first.
pub fn waker_stack(recording: &Recording, profile: &Profile, row: &Row) -> String {
    waker_functions(recording, profile, row).map_or_else(|name| name, |names| names.join(" <- "))
}

pub(super) fn waker_functions(
    recording: &Recording,
    profile: &Profile,
    row: &Row,
) -> Result<Vec<String>, String> {
    let cause = cause(recording, profile, row, Kind::Blocked)?;
    let stack = profile.stack(cause.stack);
    let depth = interrupt_frames(recording, profile, cause).unwrap_or(stack.len());
    let mut names = Vec::new();
    for &at in &stack[..depth] {
        let frame = recording.function(at);
        if frame.module.kind.is_user() || !is_system_call_entry(frame.name()) {
            names.push(frame.name().to_owned());
        }
    }
    Ok(names)
}

fn is_system_call_entry(name: &str) -> bool {
    let entries =
        ["entry_SYSCALL", "do_syscall_64", "x64_sys_call", "el0", "do_el0", "invoke_syscall"];
    entries.iter().any(|entry| name.starts_with(entry))
}

/// The thread that held the CPU, and its cgroup if it was a thread.
pub fn preemptor(recording: &Recording, profile: &Profile, row: &Row) -> (String, Option<String>) {
    if kind(recording, row) == Some(Kind::Runnable) && row.wait.has(wait_flag::QUOTA) {
        return ("[CPU quota]".into(), None);
    }
    match cause(recording, profile, row, Kind::Runnable) {
        Ok(cause) => {
            let cgroup = recording.cgroup(cause.cgroup).map_or(UNKNOWN, |path| path);
            (thread_name(recording, cause), Some(cgroup.into()))
        }
        Err(name) => (name, None),
    }
}
