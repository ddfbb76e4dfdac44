//! Whether the task that loads a program is part of the target, as far as `/proc` tells.

use std::fs;

use perfdata::SampleId;

use crate::sys::cgroup::Hierarchy;
use crate::sys::procfs;
use crate::target::{self, Scope};

#[derive(Clone)]
pub struct Loaders {
    scope: Scope,
    inherit: bool,
    proc_is_ours: bool,
    hierarchy: Option<Hierarchy>,
}

impl Loaders {
    pub fn new(scope: &Scope, inherit: bool) -> Self {
        let has_cgroups = matches!(scope, Scope::Machine { cgroups, .. } if !cgroups.is_empty());
        let hierarchy = has_cgroups.then(Hierarchy::find).and_then(Result::ok);
        Self { scope: scope.clone(), inherit, proc_is_ours: procfs::proc_is_ours(), hierarchy }
    }

    pub fn has_load(&self, load: SampleId) -> bool {
        match &self.scope {
            Scope::Threads(tids) => tids.contains(&load.tid),
            Scope::Machine { cpus, .. } => {
                cpus.as_ref().is_none_or(|cpus| cpus.contains(&load.cpu))
                    && self.is_in_cgroups(load.pid)
            }
            _ => self.has_process(load.pid),
        }
    }

    /// Whether the whole of a process is in the target.
    pub fn has_process(&self, pid: u32) -> bool {
        let named = match &self.scope {
            Scope::Command { pid } => std::slice::from_ref(pid),
            Scope::Processes(pids) => pids,
            Scope::Threads(_) => return false,
            Scope::Machine { cpus, .. } => return cpus.is_none() && self.is_in_cgroups(pid),
        };
        named.contains(&pid)
            || self.inherit && self.proc_is_ours && target::is_in_family(pid, named)
    }

    fn is_in_cgroups(&self, pid: u32) -> bool {
        let folder = || {
            let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
            let name = lines.lines().find_map(|line| line.strip_prefix("0::/"))?;
            Some(self.hierarchy.as_ref()?.mount().join(name))
        };
        let cgroups = self.scope.cgroups();
        cgroups.is_empty()
            || folder().is_some_and(|folder| cgroups.iter().any(|top| folder.starts_with(top)))
    }
}
