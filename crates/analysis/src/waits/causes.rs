//! Sort keys that say in what state a row's time was spent, and because of whom.

use perfdata::extension::{UNSEEN_TASK, wait_flag};

use super::Kind;
use crate::profile::Cause;
use crate::{CodeKind, Context, Frame, LocationId, Profile, Recording, Row, UNKNOWN};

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
    let absent = if row.wait.has(wait_flag::IDLE) { "[idle]" } else { UNKNOWN };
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

/// The thread that ended the sleep, or `[interrupt]` and the function in it that did.
pub fn waker(recording: &Recording, profile: &Profile, row: &Row) -> String {
    let cause = match cause(recording, profile, row, Kind::Blocked) {
        Ok(cause) => cause,
        Err(name) => return name,
    };
    if interrupt_frames(recording, profile, cause).is_none() {
        return thread_name(recording, cause);
    }
    format!("[interrupt] {}", recording.function(profile.stack(cause.stack)[0]).name())
}

/// The waker's functions, the innermost first.
pub fn waker_stack(recording: &Recording, profile: &Profile, row: &Row) -> String {
    let cause = match cause(recording, profile, row, Kind::Blocked) {
        Ok(cause) => cause,
        Err(name) => return name,
    };
    let stack = profile.stack(cause.stack);
    let depth = interrupt_frames(recording, profile, cause).unwrap_or(stack.len());
    let mut names = Vec::new();
    for &at in &stack[..depth] {
        let frame = recording.function(at);
        if frame.module.kind.is_user() || !is_system_call_entry(frame.name()) {
            names.push(frame.name().to_owned());
        }
    }
    names.join(" <- ")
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

const SYSTEM_LIBRARIES: [&str; 8] =
    ["libc.", "libc-", "libpthread", "librt", "libstdc++", "libc++", "ld-", "[vdso"];
const RUNTIMES: [&str; 7] =
    ["std::", "<std::", "core::", "__gthread", "runtime.", "syscall.", "internal/"];

/// Like [`site`], without reading debug information.
pub fn site_location(recording: &Recording, stack: &[LocationId]) -> LocationId {
    let is_user = |at: &LocationId| recording.location(*at).module.kind.is_user();
    let user = &stack[stack.iter().position(is_user).unwrap_or(stack.len())..];
    let is_own = |at: &&LocationId| {
        let frame = recording.function(**at);
        (frame.module.image.is_some() || frame.module.kind == CodeKind::Interpreted)
            && !recording.location(**at).is_global_lock()
            && !SYSTEM_LIBRARIES.iter().any(|name| frame.module.name.starts_with(name))
            && !RUNTIMES.iter().any(|name| frame.name().starts_with(name))
    };
    *user.iter().find(is_own).or(user.first()).unwrap_or(&stack[0])
}

/// The innermost function of the program itself, with its line if that is known.
pub fn site(recording: &Recording, profile: &Profile, row: &Row) -> String {
    let stack = profile.stack(row.stack);
    let mut first_user = None;
    for &at in stack {
        let module = &recording.location(at).module;
        if !module.kind.is_user() || module.kind == CodeKind::Incomplete {
            continue;
        }
        first_user.get_or_insert(at);
        let is_system = SYSTEM_LIBRARIES.iter().any(|name| module.name.starts_with(name));
        if is_system || recording.location(at).is_global_lock() {
            continue;
        }
        let is_own = |frame: &&Frame| !RUNTIMES.iter().any(|name| frame.name().starts_with(name));
        if let Some(frame) = recording.frames(at).iter().find(is_own) {
            return match (frame.source_line(), &frame.symbol) {
                (Some(line), _) => format!("{} {line}", frame.name()),
                (None, Some(name)) => name.to_string(),
                (None, None) => {
                    format!("{}[{:x}]", frame.module.name, recording.location(at).offset)
                }
            };
        }
    }
    recording.function(first_user.unwrap_or(stack[0])).name().to_owned()
}
