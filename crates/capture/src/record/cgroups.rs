//! Names the cgroups that samples give only by id.

use std::time::{Duration, Instant};

use perfdata::extension::Notice;
use perfdata::{RecordBuf, SampleId};
use rustc_hash::FxHashSet;

use super::Error;
use crate::cgroup::Hierarchy;
use crate::probe::Cause;

/// A walk may take this share of the time at most, however fast cgroups come and go.
const WALK_SHARE: u32 = 20;
const MOST_REMEMBERED: usize = 1 << 18;

pub struct Cgroups {
    hierarchy: Hierarchy,
    named: FxHashSet<u64>,
    wanted: FxHashSet<u64>,
    next_walk: Instant,
    /// Cgroups that had samples, and were gone before their names were read.
    missed: u64,
}

impl Cgroups {
    pub fn new() -> Result<Self, Error> {
        let refuse = |why: &dyn std::fmt::Display| Error::Refused(format!("--all-cgroups: {why}"));
        if let Some(cause) = legacy_controller() {
            return Err(refuse(&cause));
        }
        Ok(Self {
            hierarchy: Hierarchy::find().map_err(|error| refuse(&error))?,
            named: FxHashSet::default(),
            wanted: FxHashSet::default(),
            next_walk: Instant::now(),
            missed: 0,
        })
    }

    /// The kernel has written this cgroup's record.
    pub fn announced(&mut self, id: u64) {
        if self.named.len() >= MOST_REMEMBERED {
            self.named.clear();
        }
        self.named.insert(id);
        self.wanted.remove(&id);
    }

    pub fn need(&mut self, id: u64) {
        if id != 0 && !self.named.contains(&id) {
            self.wanted.insert(id);
        }
    }

    /// The kernel announces a new cgroup only to those who watch its maker, so others are looked up.
    /// Returns whether every cgroup with a sample is dealt with.
    pub fn supply(&mut self, out: &mut RecordBuf, last: bool) -> bool {
        if !self.wanted.is_empty() && (last || Instant::now() >= self.next_walk) {
            self.name_all(out);
        }
        self.wanted.is_empty()
    }

    pub fn name_all(&mut self, out: &mut RecordBuf) {
        let began = Instant::now();
        for cgroup in self.hierarchy.walk() {
            if !self.named.contains(&cgroup.id) {
                self.announced(cgroup.id);
                out.cgroup(cgroup.id, cgroup.name.as_bytes(), SampleId::default());
            }
        }
        self.missed += self.wanted.len() as u64;
        self.named.extend(self.wanted.drain());
        self.next_walk = began + (began.elapsed() * WALK_SHARE).min(Duration::from_secs(1));
    }

    pub fn notice(&self) -> Option<Notice> {
        let text = format!(
            "{} cgroups with samples have no name: they were removed at once, or lie outside {}; \
             record with -a on the host",
            self.missed,
            self.hierarchy.mount().display()
        );
        (self.missed > 0).then(|| Notice::warning("cgroups-unnamed", text))
    }
}

/// Perf events follow the hierarchy that has the `perf_event` controller, which may be a v1 one.
pub fn legacy_controller() -> Option<Cause> {
    let own = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let mut controllers = own.lines().filter_map(|line| line.split(':').nth(1));
    controllers.any(|list| list.split(',').any(|name| name == "perf_event")).then(|| {
        Cause::new(
            "the perf_event controller is bound to cgroup v1",
            "boot with `cgroup_no_v1=perf_event`",
        )
    })
}
