//! Names the cgroups that samples give only by id.

use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use perfdata::attr::flag;
use perfdata::extension::{Notice, NoticeCode};
use perfdata::{RecordBuf, SampleId};
use rustc_hash::FxHashSet;

use super::Error;
use crate::sys::cgroup::Hierarchy;
use crate::sys::perf_event::dummy_attr;
use crate::sys::{Cause, PerfEvent, Watch, cpus};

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
        if let Some(cause) = invisible() {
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
        // At the start there may have been no cgroup to try it on.
        if let Some(cause) = invisible() {
            return Some(Notice::warning(NoticeCode::CgroupsUnnamed, cause.to_string()));
        }
        let text = format!(
            "{} cgroups with samples have no name: they were removed at once, or lie outside {}; \
             record with -a on the host",
            self.missed,
            self.hierarchy.mount().display()
        );
        (self.missed > 0).then(|| Notice::warning(NoticeCode::CgroupsUnnamed, text))
    }
}

/// Why perf events cannot tell the cgroups of the v2 hierarchy apart, if they cannot.
pub fn invisible() -> Option<Cause> {
    legacy_controller().or_else(dormant_controller)
}

/// Until some controller has been enabled, the kernel counts every task as the root cgroup's.
fn dormant_controller() -> Option<Cause> {
    let hierarchy = Hierarchy::find().ok()?;
    let mut entries = std::fs::read_dir(hierarchy.mount()).ok()?.flatten();
    let child = entries.find(|entry| entry.path().is_dir())?.path();
    let folder = std::fs::File::open(&child).ok()?;
    let watch = Watch::Cgroup { folder: folder.as_fd(), cpu: *cpus::online().ok()?.first()? };
    let error =
        PerfEvent::open(&dummy_attr(flag::DISABLED, libc::CLOCK_MONOTONIC), watch, None).err()?;
    (error.raw_os_error() == Some(libc::ENOENT) && child.exists()).then(|| {
        let offered = std::fs::read_to_string(hierarchy.mount().join("cgroup.controllers"));
        no_controller(hierarchy.mount(), &offered.unwrap_or_default())
    })
}

/// Only a controller that the v2 hierarchy is `offered` can be enabled: v1 may hold the others.
fn no_controller(mount: &Path, offered: &str) -> Cause {
    let detail = "perf events see no cgroup but the root until a cgroup controller is enabled";
    let mut offered = offered.split_whitespace();
    // `pids` only counts, whereas `cpu` or `io` would change how the machine is shared.
    match offered.clone().find(|&name| name == "pids").or(offered.next_back()) {
        Some(name) => Cause::new(
            detail,
            format!("run `echo +{name} >{}/cgroup.subtree_control`", mount.display()),
        ),
        None => Cause::new(
            format!("{detail}, and cgroup v2 has none to enable"),
            "boot with `systemd.unified_cgroup_hierarchy=1`, or `cgroup_no_v1=all` without systemd",
        ),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_out_names_a_controller_that_can_be_enabled() {
        let fix = |offered| no_controller(Path::new("/v2"), offered).fix.unwrap();
        assert_eq!(fix("cpu pids misc\n"), "run `echo +pids >/v2/cgroup.subtree_control`");
        assert_eq!(fix("hugetlb\n"), "run `echo +hugetlb >/v2/cgroup.subtree_control`");
        assert!(fix("\n").starts_with("boot with"));
    }
}
