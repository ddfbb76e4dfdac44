//! A slot in the hub: taking it, marking its tasks, and giving it up.
//!
//! A watcher can be killed at any step. So it writes what it is about to own before it owns it,
//! and its token leaves the slot last, which lets anyone finish its leaving.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::hub::{Hub, Locked};
use super::objects::{Objects, entries};
use super::skeleton::types::{command, task_watchers};
use crate::counters::Error;
use crate::sys::{Cause, Plain};
use crate::target::{self, Scope};

/// Long enough for another watcher to load the programs on a slow machine.
const JOIN_PATIENCE: Duration = Duration::from_secs(30);
const LEAVE_PATIENCE: Duration = Duration::from_secs(1);
const SEED_PASSES: usize = 16;

// SAFETY: it holds only integers.
unsafe impl Plain for task_watchers {}

pub struct Member {
    pub objects: Objects,
    pub hub: Hub,
    pub slot: usize,
}

impl Member {
    pub fn join(may_share: bool) -> Result<Self, Error> {
        let hub = Hub::find(may_share)?;
        let objects = Objects::get(&hub, &wait_for_lock(&hub)?)?;
        let mut member = Self { objects, hub, slot: 0 };
        member.slot = member.take_slot()?;
        Ok(member)
    }

    fn take_slot(&self) -> Result<usize, Error> {
        let locked = self.lock()?;
        self.evict(&locked, self.hub.dead_watchers())?;
        let slots = self.hub.watchers();
        let slot = slots.iter().position(|token| token.load(SeqCst) == 0).ok_or_else(|| {
            let detail = format!("{} watchers share the counters already", slots.len());
            Cause::new(detail, "stop one, or leave out --bpf-counters")
        })?;
        slots[slot].store(self.hub.token, SeqCst);
        Ok(slot)
    }

    pub fn mask(&self) -> u64 {
        1 << self.slot
    }

    pub fn lock(&self) -> Result<Locked<'_>, Cause> {
        wait_for_lock(&self.hub)
    }

    /// Starts to count the tasks of `scope`.
    pub fn follow_tasks(&self, locked: &Locked, scope: &Scope, inherit: bool) -> io::Result<()> {
        let (hub, mask) = (&self.hub, self.mask());
        let (ids, processes, until_exec) = match scope {
            Scope::Command { pid } => (std::slice::from_ref(pid), false, mask),
            Scope::Processes(pids) => (&pids[..], true, 0),
            Scope::Threads(tids) => (&tids[..], false, 0),
            Scope::Machine { .. } => return Ok(()),
        };
        hub.count_tasks().fetch_or(mask, SeqCst);
        hub.follow_forks().fetch_or(if inherit { mask } else { 0 }, SeqCst);
        hub.seed_mask().store(mask, SeqCst);
        hub.seed_processes().store(processes.into(), SeqCst);
        hub.seed_until_exec().store(until_exec, SeqCst);
        if processes && inherit {
            // A thread that is not marked yet may start another where the iterator has been.
            target::follow_family(ids, |pids| self.seed(locked, pids, SEED_PASSES))
        } else {
            self.seed(locked, ids, 1)
        }
    }

    pub fn follow_user(&self, _: &Locked, user: u32) {
        self.hub.users()[self.slot].store(user.into(), SeqCst);
        self.hub.count_users().fetch_or(self.mask(), SeqCst);
    }

    fn seed(&self, locked: &Locked, ids: &[u32], passes: usize) -> io::Result<()> {
        for ids in ids.chunks(self.hub.seed_ids().len()) {
            for (index, seed) in self.hub.seed_ids().iter().enumerate() {
                seed.store(ids.get(index).map_or(0, |&id| id.into()), SeqCst);
            }
            for _ in 0..passes {
                if !self.objects.seed(locked)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Frees the slots of `leaving`, and everything that only they need.
    pub fn evict(&self, locked: &Locked, leaving: u64) -> io::Result<()> {
        if leaving == 0 {
            return Ok(());
        }
        let hub = &self.hub;
        let of_tasks = [hub.follow_forks(), hub.count_tasks(), hub.count_users()];
        for mask in of_tasks.into_iter().chain([hub.count_cgroups(), hub.split_cgroups()]) {
            mask.fetch_and(!leaving, SeqCst);
        }
        // After this, no fork or mkdir passes their bits on.
        self.objects.settle()?;
        for (task, watchers) in entries(&self.objects.tasks)? {
            if task_watchers::take(&mut &watchers[..]).is_some_and(|of| of.mask & leaving != 0)
                && let Some(&task) = task.first_chunk()
            {
                let task = u64::from_ne_bytes(task);
                self.objects.change(locked, command::COMMAND_RELEASE_TASK, task, leaving)?;
            }
        }
        self.release_cgroups(locked, leaving, |_| true)?;
        self.drop_events(locked, leaving)?;
        for (slot, token) in hub.watchers().iter().enumerate() {
            if leaving >> slot & 1 != 0 {
                token.store(0, SeqCst);
            }
        }
        Ok(())
    }
}

impl Drop for Member {
    /// If this fails, the others find our token dead and do it for us.
    fn drop(&mut self) {
        if self.hub.watchers()[self.slot].load(SeqCst) == self.hub.token
            && let Some(locked) = self.hub.lock_within(LEAVE_PATIENCE)
        {
            let _ = self.evict(&locked, self.mask());
        }
    }
}

fn wait_for_lock(hub: &Hub) -> Result<Locked<'_>, Cause> {
    hub.lock_within(JOIN_PATIENCE).ok_or_else(|| {
        let detail = "another perfbee was stopped while it changed the shared counters";
        Cause::new(detail, "continue or kill it, or leave out --bpf-counters")
    })
}
