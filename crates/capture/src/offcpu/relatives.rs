//! Who is in the target, for following it anew after a time with events off. A daemon that was
//! started meanwhile is in it, although no chain of parents leads there any more.

use rustc_hash::FxHashSet;

use crate::source::Activity;
use crate::sys::procfs;
use crate::target::{self, Scope};

pub struct Relatives {
    scope: Scope,
    inherit: bool,
    threads: FxHashSet<u32>,
}

impl Relatives {
    pub fn of(scope: &Scope, inherit: bool) -> Self {
        let pids = match scope {
            Scope::Command { pid } => vec![*pid],
            Scope::Processes(pids) if inherit => {
                target::with_descendants(pids).unwrap_or_else(|_| pids.clone())
            }
            Scope::Processes(pids) => pids.clone(),
            Scope::Threads(_) | Scope::Machine { .. } => Vec::new(),
        };
        let threads = pids.into_iter().flat_map(procfs::threads_of).flatten().collect();
        Self { scope: scope.clone(), inherit, threads }
    }

    pub fn follow(&mut self, activity: &Activity) {
        let forks = activity.forks.iter().map(|&(tid, time)| (time, true, tid));
        let exits = activity.exits.iter().map(|&(tid, time)| (time, false, tid));
        let mut changes: Vec<_> = forks.chain(exits).collect();
        changes.sort_unstable();
        for (_, is_born, tid) in changes {
            let _ = if is_born { self.threads.insert(tid) } else { self.threads.remove(&tid) };
        }
    }

    pub fn scope(&self) -> Scope {
        let threads = self.threads.iter().copied();
        match &self.scope {
            Scope::Threads(_) | Scope::Machine { .. } => self.scope.clone(),
            _ if !self.inherit => Scope::Threads(threads.collect()),
            _ => {
                let pids: FxHashSet<u32> = threads.filter_map(procfs::process_of).collect();
                Scope::Processes(pids.into_iter().collect())
            }
        }
    }
}
