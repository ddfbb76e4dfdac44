//! Counters that all perfbees share: one for each event on each CPU, which `bpf/shared.bpf.c`
//! divides at each context switch.

mod cgroups;
mod events;
mod hub;
mod member;
mod objects;
crate::sys::include_skeleton!(skeleton, "shared");

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cgroups::{ALL_CPUS, Followed};
use libbpf_rs::{MapCore, MapFlags};
use member::Member;
use perfdata::extension::{Notice, NoticeCode};
use rustc_hash::{FxHashMap, FxHashSet};
use skeleton::types::counts;

use super::reading::{Aggregator, Idle};
use super::{Counters, Error, Notices, Reading, Request, Split, event_array};
use crate::event::Spec;
use crate::sys::{Capabilities, Cause, Count, Plain, cpus, load};
use crate::target::Scope;

const LOOK_FOR_THE_DEAD_EVERY: Duration = Duration::from_secs(1);
/// Housekeeping waits for the next round rather than for a watcher that was stopped.
const CHORE_PATIENCE: Duration = Duration::from_millis(20);
/// No cgroup has this id.
const ROW: u64 = 0;

// SAFETY: it holds only integers.
unsafe impl Plain for counts {}

pub struct Shared {
    request: Request,
    member: Member,
    /// Where the hub keeps each event. `None` if the machine lacks it.
    slots: Vec<Option<usize>>,
    cgroups: Option<Followed>,
    /// Every CPU in scope that has been online.
    cpus: BTreeSet<u32>,
    /// Each event as last read, by cgroup or [`ROW`] and by CPU. The kernel's sums only grow.
    last: FxHashMap<(u64, u32), Vec<Count>>,
    /// What has been read and not yet taken.
    aggregator: Aggregator,
    hotplug_steps: u64,
    looked_for_the_dead: Instant,
    losses: [u64; 4],
    notices: Notices,
}

impl Shared {
    pub fn open(request: &Request) -> Result<Self, Error> {
        if request.split == Split::ByThread {
            let detail = "the shared counters keep one sum for all the threads of a watcher";
            return Err(Cause::new(detail, "leave out --per-thread or --bpf-counters").into());
        }
        event_array::check(&request.specs)?;
        load::prepare()?;
        let may_share = Capabilities::current().admin;
        let member = Member::join(may_share)?;

        let locked = member.lock()?;
        let hotplug_steps = member.hub.hotplug_steps().load(SeqCst);
        member.revive_cpus(&locked)?;
        let losses = losses(&member);
        let slots = request.specs.iter().map(|spec| member.add_event(&locked, spec));
        let slots = slots.collect::<Result<_, _>>()?;
        member.follow_tasks(&locked, &request.scope, request.inherit)?;
        request.user.into_iter().for_each(|user| member.follow_user(&locked, user));
        if splits_cgroups(request) {
            member.hub.split_cgroups().fetch_or(member.mask(), SeqCst);
        }
        let cgroups = request.wants_cgroups().then(|| Followed::start(&member, &locked, request));
        let cgroups = cgroups.transpose()?;
        drop(locked);

        let mut notices = Notices::default();
        if !may_share {
            let text = "these counters are not shared, since finding other watchers needs \
                        CAP_SYS_ADMIN; run as root";
            notices.give(Notice::note(NoticeCode::NotShared, text));
        }
        Ok(Self {
            request: request.clone(),
            member,
            slots,
            cgroups,
            cpus: BTreeSet::new(),
            last: FxHashMap::default(),
            aggregator: Aggregator::default(),
            hotplug_steps,
            looked_for_the_dead: Instant::now(),
            losses,
            notices,
        })
    }

    /// Moves what was counted to the aggregator, and forgets the cgroups that are gone.
    fn collect(&mut self) -> Result<(), Error> {
        let removed = self.cgroups.as_mut().map(|all| all.removed(&self.member, &self.request));
        let removed = removed.transpose()?.unwrap_or_default();
        let counting = self.member.objects.settle()?;
        self.check_cpus(&counting);
        if self.request.wants_any_in(None) {
            self.collect_row()?;
        }
        let Some(followed) = &mut self.cgroups else { return Ok(()) };
        let counted = followed.counted.clone();
        followed.forget(&removed);
        let cpus: Vec<u32> = if splits_cgroups(&self.request) {
            self.cpus.iter().copied().collect()
        } else {
            vec![ALL_CPUS]
        };
        for (&id, name) in &counted {
            for &cpu in &cpus {
                let counts = self.member.cgroup_counts(id, cpu)?.unwrap_or_default();
                self.credit((id, cpu), Some(name), &counts);
            }
        }
        let removed: FxHashSet<u64> = removed.into_iter().collect();
        self.last.retain(|(id, _), _| !removed.contains(id));
        Ok(())
    }

    fn collect_row(&mut self) -> Result<(), Error> {
        let has_own_row = counts_tasks(&self.request);
        let row = if has_own_row { self.member.slot } else { self.member.hub.watchers().len() };
        let rows = &self.member.objects.rows;
        let values = rows.lookup_percpu(&(row as u32).to_ne_bytes(), MapFlags::ANY)?;
        for (cpu, value) in cpus::possible()?.into_iter().zip(values.unwrap_or_default()) {
            let counts = counts::take(&mut &value[..]).unwrap_or_default();
            self.credit((ROW, cpu), None, &counts);
        }
        Ok(())
    }

    fn credit(&mut self, key @ (_, cpu): (u64, u32), cgroup: Option<&str>, counts: &counts) {
        let last = self.last.entry(key).or_insert_with(|| vec![Count::default(); self.slots.len()]);
        for (event, slot) in self.slots.iter().enumerate() {
            let since = slot.map(|slot| {
                let count = counts.of[slot];
                let running = count.enabled.wrapping_sub(count.waited);
                let now = Count { value: count.value, enabled: count.enabled, running };
                now.since(std::mem::replace(&mut last[event], now))
            });
            let ran = since.is_some_and(|since| since.enabled > 0) && self.request.wants_cpu(cpu);
            let is_shown = cpu == ALL_CPUS || ran || self.cpus.contains(&cpu);
            let has_event = cpu == ALL_CPUS || self.request.specs[event].opens_on(cpu);
            if is_shown && has_event && self.request.wants(event, cgroup) {
                self.aggregator.add(self.request.place(cpu, cgroup), event, since);
            }
        }
    }

    fn check_cpus(&mut self, counting: &[(u32, u32)]) {
        for &(cpu, events) in counting.iter().filter(|(cpu, _)| self.request.wants_cpu(*cpu)) {
            self.cpus.insert(cpu);
            // During hotplug a CPU may rightly count nothing, and that has its own notice.
            if self.member.hub.hotplug_steps().load(SeqCst) != self.hotplug_steps || events == 0 {
                continue;
            }
            for (spec, slot) in self.request.specs.iter().zip(&self.slots) {
                if slot.is_some_and(|slot| events >> slot & 1 == 0) && spec.opens_on(cpu) {
                    let text =
                        format!("{} lost its counter on CPU {cpu}, so it reads low", spec.name);
                    self.notices.warn(NoticeCode::CounterLost, text);
                }
            }
        }
    }

    /// Whatever needs the lock.
    fn do_chores(&mut self) -> Result<(), Error> {
        let (member, hub) = (&self.member, &self.member.hub);
        let steps = hub.hotplug_steps().load(SeqCst);
        let mut has_dead = false;
        if self.looked_for_the_dead.elapsed() >= LOOK_FOR_THE_DEAD_EVERY {
            self.looked_for_the_dead = Instant::now();
            has_dead = hub.dead_watchers() != 0;
        }
        let cgroups = self.cgroups.as_mut().filter(|cgroups| cgroups.has_unwanted());
        if steps == self.hotplug_steps && !has_dead && cgroups.is_none() {
            return Ok(());
        }
        let Some(locked) = hub.lock_within(CHORE_PATIENCE) else { return Ok(()) };
        if std::mem::replace(&mut self.hotplug_steps, steps) != steps {
            member.revive_cpus(&locked)?;
        }
        member.evict(&locked, hub.dead_watchers())?;
        Ok(cgroups.map_or(Ok(()), |cgroups| cgroups.release_unwanted(member, &locked))?)
    }
}

impl Counters for Shared {
    fn events(&self) -> &[Spec] {
        &self.request.specs
    }

    fn start(&mut self) -> Result<(), Error> {
        self.take().map(drop)
    }

    fn wake_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.member.objects.bell.as_fd()]
    }

    fn tend(&mut self) -> Result<(), Error> {
        // A task may take another user's id, and run on without a switch.
        if self.member.objects.bell.answer() || self.request.user.is_some() {
            self.member.objects.settle()?;
        }
        if let Some(cgroups) = &mut self.cgroups {
            cgroups.adopt(&self.member, &self.request)?;
            if cgroups.is_due_a_sweep() {
                self.collect()?;
            }
        }
        self.do_chores()
    }

    fn take(&mut self) -> Result<Vec<Reading>, Error> {
        self.collect()?;
        self.do_chores()?;
        if self.member.hub.hotplug_steps().load(SeqCst) != self.hotplug_steps {
            let text = "a CPU was going offline or online, and may not have been counted";
            self.notices.warn(NoticeCode::CpuHotplug, text);
        }
        let counted = self.cgroups.iter().flat_map(|cgroups| cgroups.counted.values());
        let alive: FxHashSet<&String> = counted.collect();
        let mut readings = std::mem::take(&mut self.aggregator).finish(Idle::Zero);
        for reading in &mut readings {
            reading.last = reading.place.cgroup.as_ref().is_some_and(|name| !alive.contains(name));
        }
        Ok(readings)
    }

    fn notices(&mut self) -> Vec<Notice> {
        let now = losses(&self.member);
        let before = std::mem::replace(&mut self.losses, now);
        let [revived, switches, tasks, cgroups] =
            std::array::from_fn(|index| now[index] != before[index]);
        if revived {
            let text = "a CPU came online, and its first moments were not counted";
            self.notices.warn(NoticeCode::CpuHotplug, text);
        }
        let counts_tasks = counts_tasks(&self.request);
        if switches && (counts_tasks || self.cgroups.is_some()) {
            let text = "the kernel did not show some context switches to BPF, so a few time slices \
                        may be credited to the wrong task; leave out --bpf-counters to check";
            self.notices.warn(NoticeCode::SwitchesMissed, text);
        }
        if tasks && counts_tasks {
            let room = self.member.objects.tasks.max_entries();
            let text = format!(
                "some tasks were not followed, so counts may be low; all watchers together have room for {room}"
            );
            self.notices.warn(NoticeCode::TasksLost, text);
        }
        if cgroups && self.cgroups.is_some() {
            let room = self.member.objects.cgroups.max_entries();
            let text = format!(
                "some cgroups were not counted; there is room for {room}, nested at most 30 deep, \
                 and -A or -C takes one more place for each CPU"
            );
            self.notices.warn(NoticeCode::CgroupsLost, text);
        }
        self.notices.untold()
    }
}

fn losses(member: &Member) -> [u64; 4] {
    let hub = &member.hub;
    [hub.cpus_revived(), hub.switches_missed(), hub.tasks_lost(), hub.cgroups_lost()]
        .map(|count| count.load(SeqCst))
}

fn counts_tasks(request: &Request) -> bool {
    request.user.is_some() || !matches!(request.scope, Scope::Machine { .. })
}

fn splits_cgroups(request: &Request) -> bool {
    let some_cpus = matches!(request.scope, Scope::Machine { cpus: Some(_), .. });
    request.wants_cgroups() && (some_cpus || request.split == Split::ByCpu)
}
