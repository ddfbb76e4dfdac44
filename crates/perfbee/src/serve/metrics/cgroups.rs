//! Which cgroups get series of their own.

use std::path::Path;

use analysis::{Notice, NoticeCode};
use capture::sys::cgroup::{Cgroup, Hierarchy};
use capture::target::Scope;

/// The target's cgroups, or else the root, and those up to `depth` levels below.
#[derive(Clone)]
pub struct Chosen {
    hierarchy: Hierarchy,
    tops: Vec<Cgroup>,
    depth: usize,
}

impl Chosen {
    pub fn new(scope: &Scope, depth: usize) -> anyhow::Result<Self> {
        let hierarchy = Hierarchy::find()?;
        let tops = match scope {
            Scope::Machine { cgroups, .. } if !cgroups.is_empty() => {
                cgroups.iter().map(|folder| hierarchy.resolve(folder)).collect()
            }
            _ => hierarchy.resolve("/").map(|root| vec![root]),
        }?;
        Ok(Self { hierarchy, tops, depth })
    }

    pub fn has(&self, name: &str) -> bool {
        let mut below =
            self.tops.iter().filter_map(|top| Path::new(name).strip_prefix(&top.name).ok());
        below.any(|path| path.components().count() <= self.depth)
    }

    /// Those that exist now, the oldest first.
    pub fn list(&self) -> Vec<Cgroup> {
        let tops = self.tops.iter().filter_map(|top| self.hierarchy.resolve(&top.path).ok());
        let mut found: Vec<_> =
            tops.flat_map(|top| self.hierarchy.below(top, self.depth)).collect();
        found.sort_by_key(|cgroup| cgroup.id);
        found.dedup();
        found
    }
}

pub fn crowded_out() -> Notice {
    let text = "some cgroups are counted only in their parents; raise --max-series, or lower \
                --cgroup-depth";
    Notice::warning(NoticeCode::SeriesFull, text)
}
