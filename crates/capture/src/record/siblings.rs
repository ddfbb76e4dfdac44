//! With `-t`, what the other threads of the process map.
//!
//! The kernel reports a mapping only to the events of the thread that makes it, although every
//! thread of the process can run its code. So each thread gets an event for mappings alone, which
//! later threads inherit. A mapping that two events report is written twice, which does no harm.

use perfdata::attr::flag;
use perfdata::extension::{Notice, NoticeCode};
use perfdata::{Attr, Record};
use rustc_hash::FxHashSet;

use crate::sys::perf_event::dummy_attr;
use crate::sys::{Cause, procfs};

/// It takes one for each thread and CPU. More would hold up the start for seconds.
pub const MOST_EVENTS: usize = 1 << 16;

pub struct Siblings {
    /// The processes of the sampled threads.
    pub pids: Vec<u32>,
    /// The kernel's ids of the events.
    pub ids: FxHashSet<u64>,
}

impl Siblings {
    pub fn of(tids: &[u32]) -> Self {
        let mut pids: Vec<u32> = tids.iter().filter_map(|&tid| procfs::process_of(tid)).collect();
        pids.sort_unstable();
        pids.dedup();
        Self { pids, ids: FxHashSet::default() }
    }

    /// These events also report forks and exits, and child processes inherit them too.
    pub fn admits(&self, id: u64, record: &Record<'_>) -> bool {
        !self.ids.contains(&id)
            || matches!(record, Record::Mmap(mmap) if self.pids.contains(&mmap.pid))
    }
}

/// An event that reports mappings just as `tracking` does.
pub fn attr(tracking: &Attr) -> Attr {
    let mappings = tracking.flags & (flag::MMAP | flag::MMAP2 | flag::MMAP_DATA | flag::BUILD_ID);
    dummy_attr(mappings | flag::INHERIT | flag::DISABLED, tracking.clockid)
}

pub fn unwatched(cause: &Cause) -> Notice {
    let text = format!(
        "code that another thread maps during the recording has no names, or wrong ones: {cause}"
    );
    Notice::warning(NoticeCode::ThreadsUnwatched, text)
}
