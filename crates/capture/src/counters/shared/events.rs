//! The hub's counters: one for each event on each CPU, kept while anyone counts that event.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use perfdata::Attr;
use perfdata::attr::flag;

use super::hub::Locked;
use super::member::Member;
use super::skeleton::types::command;
use crate::counters::event_array::{MAX_EVENTS, open_if_present};
use crate::counters::{Error, counting, hotplug};
use crate::event::Spec;
use crate::sys::{Cause, cpus};

const PULSE: usize = MAX_EVENTS - 1;
const KEY_WORDS: usize = 8;
const CONTEXT_SWITCHES: u64 = 3;

fn key_of(attr: &Attr) -> [u64; KEY_WORDS] {
    let Attr { kind, flags, config, config1, config2, config3, config4, bp_type, .. } = *attr;
    [kind.into(), flags, config, config1, config2, config3, config4, bp_type.into()]
}

fn attr_of(key: [u64; KEY_WORDS]) -> Attr {
    let [kind, flags, config, config1, config2, config3, config4, bp_type] = key;
    let (kind, bp_type) = (kind as u32, bp_type as u32);
    Attr { kind, flags, config, config1, config2, config3, config4, bp_type, ..Attr::default() }
}

fn ticks_at_each_switch(spec: &Spec) -> bool {
    let is_tracepoint = spec.tracepoint.as_ref().is_some_and(|tracepoint| {
        tracepoint.system == "sched" && tracepoint.name() == Some("sched_switch")
    });
    (is_tracepoint || spec.attr.is_software(CONTEXT_SWITCHES))
        && !spec.attr.has(flag::EXCLUDE_KERNEL)
}

impl Member {
    fn key_words(&self, slot: usize) -> &[AtomicU64] {
        &self.hub.event_keys()[slot * KEY_WORDS..][..KEY_WORDS]
    }

    fn key(&self, slot: usize) -> [u64; KEY_WORDS] {
        std::array::from_fn(|word| self.key_words(slot)[word].load(SeqCst))
    }

    fn users(&self, slot: usize) -> u64 {
        self.hub.event_users()[slot].load(SeqCst)
    }

    /// Returns the event's slot, or `None` if no CPU has the event.
    pub fn add_event(&self, _: &Locked, spec: &Spec) -> Result<Option<usize>, Error> {
        let key = key_of(&counting(spec));
        let shared = (0..PULSE).find(|&slot| self.users(slot) != 0 && self.key(slot) == key);
        let slot =
            shared.or_else(|| (0..PULSE).find(|&slot| self.users(slot) == 0)).ok_or_else(|| {
                let detail = format!("the shared counters hold {PULSE} different events already");
                Error::event(spec, Cause::new(detail, "count fewer, or leave out --bpf-counters"))
            })?;
        if shared.is_none() {
            self.key_words(slot)
                .iter()
                .zip(key)
                .for_each(|(word, value)| word.store(value, SeqCst));
            self.hub.switch_events().fetch_and(!(1 << slot), SeqCst);
            self.hub
                .switch_events()
                .fetch_or(u64::from(ticks_at_each_switch(spec)) << slot, SeqCst);
        }
        // Before the counters exist, so that whoever finds us killed removes them.
        self.hub.event_users()[slot].fetch_or(self.mask(), SeqCst);
        let mut anywhere = false;
        for (cpu, events) in self.objects.settle()? {
            anywhere |= events >> slot & 1 != 0
                || self.start(cpu, slot).map_err(|error| Error::opening(spec, &error, None))?;
        }
        if !anywhere {
            self.hub.event_users()[slot].fetch_and(!self.mask(), SeqCst);
        }
        Ok(anywhere.then_some(slot))
    }

    /// The CPU must not be counting the event, or it would subtract one counter from another.
    fn start(&self, cpu: u32, slot: usize) -> io::Result<bool> {
        let installed = self.objects.events.install(cpu, slot, attr_of(self.key(slot)))?;
        if installed {
            self.objects.run_on(cpu, command::COMMAND_START, slot as u64)?;
        }
        Ok(installed)
    }

    /// Closes the events that only the `leaving` watchers count.
    pub fn drop_events(&self, _: &Locked, leaving: u64) -> io::Result<()> {
        let is_orphan = |&slot: &usize| self.users(slot) != 0 && self.users(slot) & !leaving == 0;
        let orphans: Vec<usize> = (0..PULSE).filter(is_orphan).collect();
        if !orphans.is_empty() {
            let bits = orphans.iter().map(|slot| 1 << slot).sum();
            for cpu in cpus::possible()? {
                self.objects.run_on(cpu, command::COMMAND_STOP, bits)?;
                orphans.iter().for_each(|&slot| self.objects.events.remove(cpu, slot));
            }
        }
        for users in self.hub.event_users() {
            users.fetch_and(!leaving, SeqCst);
        }
        Ok(())
    }

    /// Opens the events anew on each CPU that has come online since they were opened.
    pub fn revive_cpus(&self, _: &Locked) -> Result<(), Error> {
        let clock = hotplug::clock();
        let failed = |error| Error::opening(&clock, &error, None);
        for cpu in cpus::online()? {
            let pulse = || self.objects.run_on(cpu, command::COMMAND_PULSE, 0);
            let before = pulse()?;
            if before.is_some() && pulse()? != before {
                continue;
            }
            // A CPU is listed as online for a moment before and after it can count.
            if open_if_present(&clock.attr, cpu).map_err(failed)?.is_none() {
                continue;
            }
            self.objects.run_on(cpu, command::COMMAND_STOP, u64::MAX)?;
            for slot in (0..PULSE).filter(|&slot| self.users(slot) != 0) {
                self.start(cpu, slot).map_err(failed)?;
            }
            self.hub.cpus_revived().fetch_add(1, SeqCst);
            self.objects.events.install(cpu, PULSE, clock.attr).map_err(failed)?;
        }
        Ok(())
    }
}
