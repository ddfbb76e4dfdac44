//! The part of a replay that must see the records in order. It follows tasks and mappings, and
//! notes for each sample whose it is and what was mapped, so that any thread can resolve it later.

use perfdata::attr::{field, flag};
use perfdata::record::{kind, misc};
use perfdata::sample::context;
use perfdata::{Event, Malformed, Record, SampleId, TimedRecord, Words, text};
use rustc_hash::FxHashMap;

use super::kernel::Kernel;
use super::locate::Spaces;
use super::modules::Modules;
use super::plan::{Deferred, Plan, Planned, Special};
use super::tasks::Tasks;
use super::wait_layout;
use crate::sample::{Kind, MADE_UP_TIME};
use crate::{About, Ids, Names, ThreadId, Wait};

/// The memory of all samples that wait for their user frames.
const MOST_DEFERRED_BYTES: usize = 128 << 20;

/// A sample whose user frames come in a later record.
struct Waiting {
    sample: Planned<'static>,
    special: Special,
    spaces: Spaces,
    cookie: u64,
}

impl Waiting {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.special.deferred.as_ref().map_or(0, |it| it.record.len())
    }
}

pub(super) struct Follower {
    pub about: About,
    pub names: Names,
    pub ids: Ids,
    pub modules: Modules,
    pub wants_callers: bool,
    kernel: Kernel,
    tasks: Tasks,
    /// The kernel has been seen to put user frames off.
    defers: bool,
    waiting: FxHashMap<u32, Vec<Waiting>>,
    waiting_bytes: usize,
    /// The last value of each counter that samples read, by id and thread.
    counters: FxHashMap<(u64, u32), u64>,
    /// The thread, time and length of the last wait for a CPU, which is written before its sleep.
    last_queued: Option<(ThreadId, u64, u64)>,
}

impl Follower {
    pub fn new(about: About, names: Names) -> Self {
        Self {
            modules: Modules::new(names.symbolizer.kernel_image()),
            about,
            names,
            ids: Ids::default(),
            wants_callers: true,
            kernel: Kernel::default(),
            tasks: Tasks::default(),
            defers: false,
            waiting: FxHashMap::default(),
            waiting_bytes: 0,
            counters: FxHashMap::default(),
            last_queued: None,
        }
    }

    /// Takes records until they end or the plan is full.
    pub fn follow<'a>(
        &mut self,
        records: &mut impl Iterator<Item = TimedRecord<'a>>,
        plan: &mut Plan<'a>,
    ) {
        let header = self.about.header.clone();
        for record in records {
            let taken = match header.events.get(record.event) {
                Some(event) if record.raw.kind == kind::SAMPLE => self.sample(&record, event, plan),
                Some(event) => {
                    plan.forget_tasks();
                    self.side_band(&record, event, plan)
                }
                None => Err(Malformed),
            };
            if taken.is_err() {
                self.about.losses.samples.add_malformed(record.offset);
            }
            if plan.is_full() {
                return;
            }
        }
    }

    pub fn expect_deferred_frames(&mut self) {
        self.defers = true;
    }

    #[inline]
    fn sample<'a>(
        &mut self,
        record: &TimedRecord<'a>,
        event: &Event,
        plan: &mut Plan<'a>,
    ) -> Result<(), Malformed> {
        let may_defer = self.defers || event.attr.has(flag::DEFER_CALLCHAIN);
        if may_defer || event.attr.samples(field::READ) || Kind::is_wait(event) {
            return self.special_sample(record, event, plan);
        }
        let sample = self.place(record, record.task, record.raw.misc & misc::MODE_MASK, plan);
        plan.add(sample, None);
        Ok(())
    }

    #[inline]
    fn place<'a>(
        &mut self,
        record: &TimedRecord<'a>,
        (pid, tid): (u32, u32),
        mode: u16,
        plan: &mut Plan<'a>,
    ) -> Planned<'a> {
        let (thread, spaces) = plan.known_task(pid, tid).unwrap_or_else(|| {
            let (thread, process) =
                (self.tasks.thread_id(pid, tid, &self.ids), self.tasks.process(pid));
            if mode == misc::USER {
                process.before_exec = None;
            }
            let (user, before_exec) = (process.mappings.clone(), process.before_exec.clone());
            let lasts = before_exec.is_none();
            let spaces =
                plan.add_spaces(Spaces { kernel: self.kernel.space.clone(), user, before_exec });
            if lasts {
                plan.remember_task(pid, tid, thread, spaces);
            }
            (thread, spaces)
        });
        let (body, offset, event) = (record.raw.body, record.offset, record.event as u16);
        Planned { body, offset, event, mode, thread, spaces, special: None }
    }

    /// A sample whose meaning hangs on other records.
    fn special_sample<'a>(
        &mut self,
        record: &TimedRecord<'a>,
        event: &Event,
        plan: &mut Plan<'a>,
    ) -> Result<(), Malformed> {
        let mut raw = perfdata::Sample::parse(record.raw.body, &event.attr)?;
        let mut mode = record.raw.misc & misc::MODE_MASK;
        wait_layout::unpack(event, &mut raw, &mut mode);
        let sample = self.place(record, (raw.pid, raw.tid), mode, plan);
        let wait = Kind::is_wait(event).then(|| self.wait(event, sample.thread, &raw)).flatten();
        let cookie = raw.callchain.iter().skip_while(|&word| word != context::USER_DEFERRED).nth(1);
        let cookie = cookie.filter(|_| self.wants_callers || Kind::of(event).is_some());
        for (event, period) in self.members(record.event, event, &raw) {
            let special = Special { event, period, wait, deferred: None };
            match cookie.filter(|_| self.waiting_bytes < MOST_DEFERRED_BYTES) {
                Some(cookie) => {
                    let deferred = Deferred { record: sample.body.to_vec(), user_frames: None };
                    let waiting = Waiting {
                        sample: Planned { body: &[], ..sample },
                        special: Special { deferred: Some(deferred), ..special },
                        spaces: plan.spaces(&sample).clone(),
                        cookie,
                    };
                    self.waiting_bytes += waiting.bytes();
                    self.waiting.entry(raw.tid).or_default().push(waiting);
                }
                None => plan.add(sample, Some(special)),
            }
        }
        Ok(())
    }

    /// The events and periods that a sample stands for. One that reads a group stands for each
    /// member that has counted since.
    fn members(
        &mut self,
        own: usize,
        event: &Event,
        raw: &perfdata::Sample<'_>,
    ) -> Vec<(usize, u64)> {
        if !event.attr.samples(field::READ) {
            return vec![(own, raw.period)];
        }
        let owner = if event.attr.has(flag::INHERIT) { raw.tid } else { 0 };
        let members = raw.counters(&event.attr).filter_map(|(id, value)| {
            let before = self.counters.insert((id, owner), value).unwrap_or(0);
            let member = if id == raw.id { own } else { self.about.header.event_with_id(id)? };
            Some((member, value.checked_sub(before).unwrap_or(value)))
        });
        members.filter(|&(_, period)| period > 0).collect()
    }

    fn wait(
        &mut self,
        event: &Event,
        thread: ThreadId,
        raw: &perfdata::Sample<'_>,
    ) -> Option<Wait> {
        let length = if event.attr.samples(field::WEIGHT) { raw.weight } else { raw.period };
        let mut end = raw.time;
        if Kind::of(event) == Some(Kind::Runnable) {
            self.last_queued = Some((thread, raw.time, length));
        } else if let Some((_, _, queued)) =
            self.last_queued.take().filter(|last| (last.0, last.1) == (thread, raw.time))
        {
            end = end.saturating_sub(queued);
        }
        let is_summed = raw.time >= MADE_UP_TIME;
        let wait = (length > 0 && !is_summed).then_some(Wait { length, end });
        self.about.waits.summed_by_perf |= is_summed;
        self.about.waits.has_sampled |= wait.is_some() && length != raw.period;
        wait
    }

    /// Plans the samples of thread `tid` that were waiting for their user frames.
    fn end_waiting(&mut self, tid: u32, frames: Option<(u64, Words<'_>)>, plan: &mut Plan<'_>) {
        for mut waiting in self.waiting.remove(&tid).unwrap_or_default() {
            self.waiting_bytes -= waiting.bytes();
            let frames = frames.filter(|frames| frames.0 == waiting.cookie);
            if let Some((deferred, (_, frames))) = waiting.special.deferred.as_mut().zip(frames) {
                let process = self.tasks.process(self.ids.thread(waiting.sample.thread).pid);
                waiting.spaces.user = process.mappings.clone();
                waiting.spaces.before_exec = process.before_exec.clone();
                deferred.user_frames = Some(frames.as_bytes().to_vec());
            }
            let spaces = plan.add_spaces(waiting.spaces);
            plan.add(Planned { spaces, ..waiting.sample }, Some(waiting.special));
        }
    }

    /// Plans the samples whose user frames never came.
    pub fn finish(&mut self, plan: &mut Plan<'_>) {
        let mut tids: Vec<u32> = self.waiting.keys().copied().collect();
        tids.sort_unstable();
        tids.into_iter().for_each(|tid| self.end_waiting(tid, None, plan));
    }

    fn side_band(
        &mut self,
        record: &TimedRecord<'_>,
        event: &Event,
        plan: &mut Plan<'_>,
    ) -> Result<(), Malformed> {
        let Self { about, names, ids, modules, kernel, tasks, .. } = self;
        let (cause, flags) = (SampleId::parse(record.raw.body, &event.attr)?, record.raw.misc);
        let (symbolizer, losses) = (&mut names.symbolizer, &mut about.losses);
        match Record::parse(record.raw)? {
            Record::Mmap(_)
                if matches!(flags & misc::MODE_MASK, misc::GUEST_KERNEL | misc::GUEST_USER) => {}
            Record::Mmap(mmap) if mmap.in_kernel => kernel.map(&mmap, symbolizer.image(&mmap)),
            Record::Mmap(mmap) => {
                losses.mappings_timed_out |= flags & misc::PROC_MAP_TIMEOUT != 0;
                let mapping =
                    modules.mapping(&mmap, record.time, about.session.is_some(), symbolizer);
                tasks.process(mmap.pid).mappings.insert(mapping);
            }
            Record::Comm(comm) => {
                if comm.exec {
                    symbolizer.jits.replaced(comm.pid, record.time);
                }
                tasks.rename(&comm);
            }
            Record::Fork(task) => {
                if task.pid != task.parent_pid && !task.existing && task.time != 0 {
                    symbolizer.jits.forked(task.parent_pid, task.pid, record.time);
                }
                tasks.fork(&task);
            }
            Record::Exit(task) => {
                if task.pid == task.tid {
                    symbolizer.jits.exited(task.pid, record.time);
                }
                self.end_waiting(task.tid, None, plan);
                self.tasks.exit(&task, record.time);
            }
            Record::Lost { count, .. } => {
                losses.lost_records = losses.lost_records.saturating_add(count);
                kernel.records_lost();
                // It comes when there is room again, so the loss began that many samples before.
                let interval = about.header.events.first().and_then(|it| it.attr.interval());
                let length = count.saturating_mul(interval.unwrap_or(0));
                about.schedule.lose(record.time.saturating_sub(length)..record.time);
            }
            Record::LostSamples { count } if flags & misc::LOST_SAMPLES_BPF == 0 => {
                losses.lost_samples = losses.lost_samples.saturating_add(count);
            }
            Record::Throttle => losses.throttled += 1,
            Record::Ksymbol(symbol) => kernel.add_symbol(&symbol, cause.tid),
            Record::BpfEvent(event) => {
                if !event.unload {
                    kernel.claim(&event, cause.tid, names.bpf.program(event.id));
                }
                let loader = tasks.thread_id(cause.pid, cause.tid, ids);
                about.programs.add_event(&event, record.time, ids.thread(loader));
            }
            Record::Cgroup { id, path } => {
                about.cgroups.insert(id, text::from_bytes(path).into());
            }
            Record::CallchainDeferred { cookie, frames } => {
                self.end_waiting(cause.tid, Some((cookie, frames)), plan);
            }
            Record::LostSamples { .. } | Record::Other => {}
        }
        Ok(())
    }

    /// Forgets every id that it has given out.
    pub fn forget_ids(&mut self) {
        self.tasks.forget_ids();
        self.waiting.clear();
        (self.waiting_bytes, self.last_queued) = (0, None);
    }
}
