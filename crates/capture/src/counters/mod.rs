//! Counting events: with counters of our own, with counters that all perfbees share, or only while
//! a BPF program runs.

mod doctor;
mod event_array;
mod hotplug;
mod own;
mod programs;
mod reading;
mod shared;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

pub use doctor::probe;
pub use own::Own;
use perfdata::Attr;
use perfdata::attr::{flag, read_format};
use perfdata::extension::{Notice, NoticeCode};
pub use programs::{Programs, Selection};
pub use reading::{Basis, Method, Place, Reading, Subject, Value};
pub use shared::Shared;

use crate::event::Spec;
use crate::sys::explain::perf_open_failure;
use crate::sys::{Cause, cgroup};
use crate::target::Scope;

/// The longest that [`Counters::tend`] should have to wait.
pub const TEND_EVERY: Duration = Duration::from_millis(250);

pub trait Counters: Send {
    /// What [`Reading::event`] is an index into.
    fn events(&self) -> &[Spec];

    /// Counts from now on, or from its `exec` for a command.
    fn start(&mut self) -> Result<(), Error>;

    /// Descriptors that become readable when [`Counters::tend`] has work.
    fn wake_fds(&self) -> Vec<BorrowedFd<'_>>;

    /// Follows CPUs, cgroups and programs as they come and go.
    fn tend(&mut self) -> Result<(), Error>;

    /// What was counted since the start, or since the last call.
    fn take(&mut self) -> Result<Vec<Reading>, Error>;

    /// What the user must be told, each thing once.
    fn notices(&mut self) -> Vec<Notice>;
}

#[derive(Clone)]
pub struct Request {
    pub specs: Vec<Spec>,
    /// Its own list of cgroups is not used.
    pub scope: Scope,
    /// Applies only to the scope of the machine.
    pub cgroups: Cgroups,
    pub split: Split,
    /// Count the threads and children that the tasks in scope start.
    pub inherit: bool,
    /// Of the machine, count only the tasks with this real user id. Only [`Shared`] can.
    pub user: Option<u32>,
}

/// Names are those of [`cgroup::Cgroup`]. A cgroup's counts include its descendants'.
#[derive(Clone)]
pub enum Cgroups {
    Ignored,
    /// The cgroup in which to count each event. `None` is the whole machine.
    ByEvent(Vec<Option<String>>),
    /// Every event, in each cgroup whose name passes.
    Matching(Arc<dyn Fn(&str) -> bool + Send + Sync>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Split {
    Total,
    ByCpu,
    ByThread,
}

impl Request {
    pub fn new(specs: Vec<Spec>, scope: Scope) -> Self {
        let (cgroups, split) = (Cgroups::Ignored, Split::Total);
        Self { specs, scope, cgroups, split, inherit: true, user: None }
    }

    fn wants(&self, event: usize, cgroup: Option<&str>) -> bool {
        match (&self.scope, &self.cgroups) {
            (Scope::Machine { .. }, Cgroups::ByEvent(names)) => {
                names.get(event).and_then(Option::as_deref) == cgroup
            }
            (Scope::Machine { .. }, Cgroups::Matching(passes)) => cgroup.is_some_and(&**passes),
            _ => cgroup.is_none(),
        }
    }

    fn wants_any_in(&self, cgroup: Option<&str>) -> bool {
        (0..self.specs.len()).any(|event| self.wants(event, cgroup))
    }

    fn wants_cgroups(&self) -> bool {
        (0..self.specs.len()).any(|event| !self.wants(event, None))
    }

    fn wants_cpu(&self, cpu: u32) -> bool {
        !matches!(&self.scope, Scope::Machine { cpus: Some(cpus), .. } if !cpus.contains(&cpu))
    }

    fn place(&self, cpu: u32, cgroup: Option<&str>) -> Place {
        let cpu = (self.split == Split::ByCpu).then_some(cpu);
        Place { cpu, cgroup: cgroup.map(str::to_owned), ..Place::default() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot count {event}: {cause}")]
    Event { event: String, cause: Cause },
    #[error(transparent)]
    Refused(#[from] Cause),
    #[error(transparent)]
    Cgroup(#[from] cgroup::Error),
    #[error("cannot read the counters: {0}")]
    Read(#[from] io::Error),
}

impl From<libbpf_rs::Error> for Error {
    fn from(error: libbpf_rs::Error) -> Self {
        Self::Refused(error.into())
    }
}

impl Error {
    fn event(spec: &Spec, cause: Cause) -> Self {
        Self::Event { event: spec.name.clone(), cause }
    }

    fn opening(spec: &Spec, error: &io::Error, tid: Option<u32>) -> Self {
        Self::event(spec, perf_open_failure(error, &counting(spec), tid))
    }
}

/// The event as a counter that never samples.
fn counting(spec: &Spec) -> Attr {
    let read_format = read_format::TOTAL_TIME_ENABLED | read_format::TOTAL_TIME_RUNNING;
    let mut attr = Attr { sample_period: 0, read_format, ..spec.attr };
    attr.set(flag::FREQ | flag::PRECISE_IP, false);
    attr
}

/// Notices that wait to be told. One that was given before is dropped.
#[derive(Default)]
struct Notices {
    given: Vec<Notice>,
    told: usize,
}

impl Notices {
    fn give(&mut self, notice: Notice) {
        if !self.given.contains(&notice) {
            self.given.push(notice);
        }
    }

    fn warn(&mut self, code: NoticeCode, text: impl Into<String>) {
        self.give(Notice::warning(code, text));
    }

    fn untold(&mut self) -> Vec<Notice> {
        let from = std::mem::replace(&mut self.told, self.given.len());
        self.given[from..].to_vec()
    }
}

/// The user and system time of all the children that have been waited for.
pub fn children_times() -> [Duration; 2] {
    // SAFETY: zeros are a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
}
