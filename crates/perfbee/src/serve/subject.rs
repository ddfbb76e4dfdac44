//! What the target stands for by now. A capture may start days after the server did.

use anyhow::ensure;
use capture::target::{self, Scope, Stdout, Target};

pub enum Subject {
    Machine(Scope),
    /// Each with a watch of its own, so that a later task with its id is not taken for it.
    Processes(Vec<(u32, Target)>),
    Threads(Vec<(u32, Target)>),
}

impl Subject {
    pub fn new(scope: &Scope) -> anyhow::Result<Self> {
        let watch = |ids: &[u32], scope: fn(Vec<u32>) -> Scope| -> anyhow::Result<_> {
            ids.iter().map(|&id| Ok((id, watching(scope(vec![id]))?))).collect()
        };
        Ok(match scope {
            Scope::Command { pid } => Self::Processes(watch(&[*pid], Scope::Processes)?),
            Scope::Processes(pids) => Self::Processes(watch(pids, Scope::Processes)?),
            Scope::Threads(tids) => Self::Threads(watch(tids, Scope::Threads)?),
            Scope::Machine { .. } => Self::Machine(scope.clone()),
        })
    }

    pub fn scope_now(&mut self) -> anyhow::Result<Scope> {
        let living = |tasks: &mut Vec<(u32, Target)>| {
            tasks.retain_mut(|(_, watch)| !watch.has_ended());
            ensure!(!tasks.is_empty(), "the target has ended");
            Ok(tasks.iter().map(|(id, _)| *id).collect::<Vec<_>>())
        };
        Ok(match self {
            Self::Machine(scope) => scope.clone(),
            Self::Processes(tasks) => Scope::Processes(living(tasks)?),
            Self::Threads(tasks) => Scope::Threads(living(tasks)?),
        })
    }

    pub fn target_now(&mut self) -> anyhow::Result<Target> {
        let mut scope = self.scope_now()?;
        loop {
            match (watching(scope.clone()), &mut scope) {
                // It ended since it was listed.
                (Err(target::Error::NoProcess(gone)), Scope::Processes(pids)) if pids.len() > 1 => {
                    pids.retain(|&pid| pid != gone);
                }
                (outcome, _) => return Ok(outcome?),
            }
        }
    }
}

fn watching(scope: Scope) -> Result<Target, target::Error> {
    Target::new(Some(scope), &[], Stdout::Inherit)
}
