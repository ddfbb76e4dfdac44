//! The descendants that processes already have.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::sys::procfs::{parent_of, processes};

/// A process escapes [`follow_family`] only if this many generations each start during one pass.
const FOLLOW_PASSES: usize = 8;

/// Who is whose child. It comes from `/proc/PID/stat`, which names the parent process whichever of
/// its threads forked. Many kernels lack `/proc/PID/task/TID/children`, and it can skip entries.
#[derive(Default)]
pub(super) struct Tree {
    /// As first seen, so that a member stays one when it is orphaned.
    parents: FxHashMap<u32, u32>,
    children: FxHashMap<u32, Vec<u32>>,
}

impl Tree {
    /// Adds the processes that have started since the last call.
    pub fn refresh(&mut self) -> io::Result<()> {
        for pid in processes()? {
            if !self.parents.contains_key(&pid)
                && let Some(parent) = parent_of(pid)
            {
                self.add(pid, parent);
            }
        }
        Ok(())
    }

    fn add(&mut self, pid: u32, parent: u32) {
        self.parents.insert(pid, parent);
        // Run from the shell that it measures, perfbee and its own command are no part of the target.
        let own = std::process::id();
        if pid != own && parent != own {
            self.children.entry(parent).or_default().push(pid);
        }
    }

    pub fn children(&self, pid: u32) -> &[u32] {
        self.children.get(&pid).map_or(&[], Vec::as_slice)
    }

    /// Adds to `pids` their descendants, and those to `seen`. It stops at what is seen already.
    pub fn extend(&self, pids: &mut Vec<u32>, seen: &mut FxHashSet<u32>) {
        let mut next = 0;
        while let Some(&parent) = pids.get(next) {
            pids.extend(self.children(parent).iter().filter(|&&child| seen.insert(child)));
            next += 1;
        }
    }
}

/// `pids`, and then their descendants, each once.
pub fn with_descendants(pids: &[u32]) -> io::Result<Vec<u32>> {
    let (mut tree, mut family) = (Tree::default(), pids.to_vec());
    tree.refresh()?;
    tree.extend(&mut family, &mut pids.iter().copied().collect());
    Ok(family)
}

/// Gives `follow` the processes `named` and their descendants, and then those that started
/// meanwhile. It is for a follower that passes itself on at each fork, and does no harm to a task
/// that has it already.
pub(crate) fn follow_family<E: From<io::Error>>(
    named: &[u32],
    mut follow: impl FnMut(&[u32]) -> Result<(), E>,
) -> Result<(), E> {
    let (mut tree, mut family, mut followed) = (Tree::default(), named.to_vec(), 0);
    let mut seen = named.iter().copied().collect();
    for _ in 0..FOLLOW_PASSES {
        tree.refresh()?;
        tree.extend(&mut family, &mut seen);
        if family.len() == followed {
            break;
        }
        follow(&family[followed..])?;
        followed = family.len();
    }
    Ok(())
}

/// Whether a process is one of `named` or descends from one, by the rule of [`Tree`].
pub(crate) fn is_in_family(pid: u32, named: &[u32]) -> bool {
    /// Ids that are reused during the walk could lead it in a circle.
    const MOST_GENERATIONS: usize = 4096;
    let own = std::process::id();
    let line = std::iter::successors(Some(pid), |&pid| parent_of(pid)).take(MOST_GENERATIONS);
    line.take_while(|&pid| pid != own).any(|pid| named.contains(&pid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_descendant_comes_once_and_perfbee_with_its_command_never() {
        // Above every real id.
        let [shell, server, worker, command, stranger] = [1, 2, 3, 4, 5].map(|id| id + (1 << 24));
        let own = std::process::id();
        let mut tree = Tree::default();
        let parents = [(worker, server), (server, shell), (own, shell), (command, own)];
        parents.into_iter().chain([(stranger, 1)]).for_each(|(pid, parent)| tree.add(pid, parent));
        let family = |named: &[u32]| {
            let mut pids = named.to_vec();
            tree.extend(&mut pids, &mut named.iter().copied().collect());
            pids
        };
        assert_eq!(family(&[shell]), [shell, server, worker]);
        assert_eq!(family(&[worker, shell]), [worker, shell, server]);
        assert_eq!(family(&[own]), [own]);
    }
}
