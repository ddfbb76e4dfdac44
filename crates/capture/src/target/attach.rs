//! Gives every thread of some running processes, and of their descendants, one copy of some events.
//!
//! A task that starts while its parent's events are being opened may or may not inherit them, and
//! the kernel does not say which. Closing an event takes it from all its heirs too. So a process
//! that started a task at that moment has its events closed, and is tried again.

use std::fs::{self, File};
use std::io::{self, Read};
use std::time::{Duration, Instant};

use perfdata::extension::{Notice, NoticeCode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::family::Tree;
use crate::sys::Cause;
use crate::sys::explain::file_limit;
use crate::sys::procfs::{has_exited, may_be_forking, threads_of};

/// A thread is missed only if this many generations of threads each start during one pass.
const OVERLAPPING_PASSES: u32 = 8;
/// On a slow machine, one try can use up all the patience.
const LEAST_TRIES: u32 = 32;
/// More CPU time than a fork takes, apart from copying a large address space.
const FORK_NANOSECONDS: u64 = 2_000_000;
/// The longest wait for threads that get no CPU, or hang in the kernel.
const FORK_PATIENCE: Duration = Duration::from_millis(200);

/// What to do about a process that starts tasks during every try.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InDoubt {
    /// They get events of their own, and so may have two copies.
    Overlap,
    /// They do not, and so may have none.
    Leave,
}

impl InDoubt {
    fn patience(self) -> Duration {
        Duration::from_millis(if self == Self::Overlap { 100 } else { 1000 })
    }
}

pub(crate) struct Attached<T> {
    pub events: Vec<T>,
    pub pids: Vec<u32>,
    /// Some thread may have two copies.
    pub may_overlap: bool,
    /// Some thread may have none.
    pub may_miss: bool,
    /// The descendants that we may not watch.
    forbidden: Vec<u32>,
}

impl<T> Attached<T> {
    pub fn notice(&self) -> Option<Notice> {
        let text = format!(
            "{} of the target's descendants, such as process {}, are left out: watching another \
             user's or a setuid process needs CAP_PERFMON; run as root",
            self.forbidden.len(),
            self.forbidden.first()?
        );
        Some(Notice::warning(NoticeCode::DescendantsForbidden, text))
    }
}

/// Why a process has no events.
pub(crate) enum Unopened<E> {
    /// Only for a descendant, which is then left out.
    Forbidden,
    Failed(E),
}

struct Process<T> {
    events: Vec<T>,
    threads: FxHashSet<u32>,
    first_doubt: Option<Instant>,
    tries: u32,
    overlapping_passes: u32,
}

impl<T> Default for Process<T> {
    fn default() -> Self {
        let threads = FxHashSet::default();
        Self { events: Vec::new(), threads, first_doubt: None, tries: 0, overlapping_passes: 0 }
    }
}

/// `open` gets threads of one process, and whether that is only a descendant of those `named`,
/// which come first. Dropping what it returns must close the events. Without `inherit` there are
/// neither descendants nor heirs. `refuse` makes the error for tasks that cannot be listed.
pub(crate) fn attach<T, E>(
    named: &[u32],
    inherit: bool,
    in_doubt: InDoubt,
    refuse: fn(Cause) -> E,
    mut open: impl FnMut(&[u32], bool) -> Result<Vec<T>, Unopened<E>>,
) -> Result<Attached<T>, E> {
    let (mut tree, mut pending) = (Tree::default(), named.to_vec());
    let mut seen: FxHashSet<u32> = named.iter().copied().collect();
    let mut unsettled: FxHashMap<u32, Process<T>> = FxHashMap::default();
    let (mut events, mut forbidden) = (Vec::new(), Vec::new());
    let (mut may_overlap, mut may_miss) = (false, false);
    let unlisted = |error| refuse(listing_failure(&error));
    while !pending.is_empty() {
        if inherit {
            tree.refresh().map_err(unlisted)?;
            tree.extend(&mut pending, &mut seen);
        }
        let (mut tried, mut threads) = (Vec::new(), Vec::new());
        for pid in std::mem::take(&mut pending) {
            let mut process = unsettled.remove(&pid).unwrap_or_default();
            let mut new = living_threads(pid).map_err(unlisted)?;
            new.retain(|&tid| process.threads.insert(tid));
            match open(&new, !named.contains(&pid)) {
                Ok(opened) => process.events.extend(opened),
                Err(Unopened::Forbidden) => {
                    forbidden.extend((!has_exited(pid)).then_some(pid));
                    continue;
                }
                Err(Unopened::Failed(error)) => return Err(error),
            }
            threads.extend(new);
            tried.push((pid, process));
        }
        if !inherit {
            events.extend(tried.into_iter().flat_map(|(_, process)| process.events));
            break;
        }

        outwait_forks(&threads);
        let first_heir = next_task_id();
        tree.refresh().map_err(unlisted)?;
        let listed = tried.iter().map(|(pid, _)| living_threads(*pid));
        let listed: Vec<_> = listed.collect::<Result<_, _>>().map_err(unlisted)?;
        let heirs = first_heir.zip(next_task_id());
        let is_heir = |id: u32| heirs.is_some_and(|(first, last)| is_between(id, first, last));
        for ((pid, mut process), threads) in tried.into_iter().zip(listed) {
            let mut children = tree.children(pid).iter();
            let is_in_doubt = children
                .any(|&child| !seen.contains(&child) && !is_heir(child) && !has_exited(child))
                || threads.iter().any(|tid| !process.threads.contains(tid) && !is_heir(*tid));
            if !is_in_doubt {
                events.extend(process.events);
                continue;
            }
            let first_doubt = *process.first_doubt.get_or_insert_with(Instant::now);
            let tries = process.tries + 1;
            if first_doubt.elapsed() < in_doubt.patience()
                || in_doubt == InDoubt::Leave && tries < LEAST_TRIES
            {
                process = Process { first_doubt: Some(first_doubt), tries, ..Process::default() };
            } else if in_doubt == InDoubt::Overlap
                && process.overlapping_passes < OVERLAPPING_PASSES
            {
                process.overlapping_passes += 1;
                may_overlap = true;
            } else {
                may_miss = true;
                events.extend(process.events);
                continue;
            }
            pending.push(pid);
            unsettled.insert(pid, process);
        }
    }
    Ok(Attached { events, pids: seen.into_iter().collect(), may_overlap, may_miss, forbidden })
}

/// Any failure but the lack of descriptors means that the process is gone, or hidden.
fn living_threads(pid: u32) -> io::Result<Vec<u32>> {
    threads_of(pid).or_else(|error| if is_at_limit(&error) { Err(error) } else { Ok(Vec::new()) })
}

fn is_at_limit(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn listing_failure(error: &io::Error) -> Cause {
    if !is_at_limit(error) {
        return Cause::without_fix(format!("cannot list the processes in /proc: {error}"));
    }
    let mut cause = file_limit();
    cause.fix.iter_mut().for_each(|fix| *fix += ", or use -a, -G or --no-inherit");
    cause
}

/// Waits for the forks that these threads are in the middle of. A fork copies the events long
/// before its child shows in `/proc`.
fn outwait_forks(threads: &[u32]) {
    let cpu_time = |tid: u32| -> Option<u64> {
        fs::read_to_string(format!("/proc/{tid}/schedstat")).ok()?.split(' ').next()?.parse().ok()
    };
    let busy = threads.iter().filter(|&&tid| may_be_forking(tid));
    let mut busy: Vec<_> = busy.map(|&tid| (tid, cpu_time(tid).unwrap_or(0))).collect();
    let deadline = Instant::now() + FORK_PATIENCE;
    while !busy.is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(50));
        busy.retain(|&(tid, before)| {
            let has_run = cpu_time(tid).is_some_and(|now| now >= before + FORK_NANOSECONDS);
            if has_run {
                // This needs the lock that a fork holds while it copies the address space.
                let _ = File::open(format!("/proc/{tid}/cmdline")).map(|mut it| it.read(&mut [0]));
            }
            !has_run && may_be_forking(tid)
        });
    }
}

/// The kernel hands ids out in a circle, so a new thread's tells which tasks started after it.
fn next_task_id() -> Option<u32> {
    let thread = std::thread::Builder::new().spawn(rustix::thread::gettid).ok()?;
    Some(thread.join().ok()?.as_raw_pid() as u32)
}

fn is_between(id: u32, first: u32, last: u32) -> bool {
    id.wrapping_sub(first) < last.wrapping_sub(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_compared_across_their_wrap() {
        assert_eq!([9, 11, 21].map(|id| is_between(id, 10, 20)), [false, true, false]);
        let wrapped = [31_999, 32_001, 301, 401].map(|id| is_between(id, 32_000, 400));
        assert_eq!(wrapped, [false, true, true, false]);
    }
}
