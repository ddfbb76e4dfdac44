//! The flags that say what to measure, shared by every command that measures.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, bail};
use capture::sys::cgroup::Hierarchy;
use capture::target::{Scope, Stdout, Target};

use crate::values::{List, list};

#[derive(clap::Args, Default, Clone)]
#[group(id = "target")]
#[command(next_help_heading = "What to measure")]
pub struct Args {
    /// Running processes, with all their threads and descendants
    #[arg(short, long, value_name = "PID,...", value_parser = list::ids)]
    #[arg(conflicts_with_all = ["tid", "all_cpus", "cpu", "cgroup"])]
    pub pid: Vec<List<u32>>,

    /// Running threads
    #[arg(short, long, value_name = "TID,...", value_parser = list::ids)]
    #[arg(conflicts_with_all = ["all_cpus", "cpu", "cgroup"])]
    pub tid: Vec<List<u32>>,

    /// The whole machine (the default without a command)
    #[arg(short, long)]
    pub all_cpus: bool,

    /// Whatever runs on these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = list::cpus)]
    pub cpu: Option<String>,

    /// Whatever runs in these cgroups, named from the root of the cgroup tree
    #[arg(short = 'G', long, value_name = "NAME,...", value_parser = list::places)]
    pub cgroup: Vec<List<String>>,

    /// The command to measure. Beside another target, it only sets how long to measure
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl Args {
    /// `None` if no flag names a target.
    pub fn scope(&self) -> anyhow::Result<Option<Scope>> {
        let distinct = |ids: &[List<u32>]| {
            let mut ids = ids.concat();
            ids.sort_unstable();
            ids.dedup();
            ids
        };
        if !self.pid.is_empty() {
            return Ok(Some(Scope::Processes(distinct(&self.pid))));
        }
        if !self.tid.is_empty() {
            return Ok(Some(Scope::Threads(distinct(&self.tid))));
        }
        if !self.all_cpus && self.cpu.is_none() && self.cgroup.is_empty() {
            return Ok(None);
        }
        let cpus = self.cpu.as_deref().map(capture::sys::cpus::parse).transpose().context("-C")?;
        if let Some(cpus) = &cpus {
            let online = capture::sys::cpus::online()?;
            if let Some(cpu) = cpus.iter().find(|cpu| !online.contains(cpu)) {
                bail!("CPU {cpu} is offline or does not exist");
            }
        }
        let folder = |name: &String| match name.as_str() {
            "" => Ok(PathBuf::new()),
            name => Hierarchy::find()?.resolve(name).map(|cgroup| cgroup.path),
        };
        let cgroups = self.cgroup.iter().flatten().map(folder).collect::<Result<_, _>>()?;
        Ok(Some(Scope::Machine { cpus, cgroups }))
    }

    /// Whether to follow descendants and new threads. As in perf, -t means these threads and no others.
    pub fn inherits(&self, no_inherit: bool) -> bool {
        !no_inherit && self.tid.is_empty()
    }

    /// Checks the target and forks the command, which then waits for [`Target::start`].
    pub fn open(&self, stdout: Stdout) -> anyhow::Result<Target> {
        Ok(Target::new(self.scope()?, &self.command, stdout)?)
    }
}
