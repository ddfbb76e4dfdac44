//! Turns what the BPF programs see of their threads into records.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use perfdata::extension::{Notice, NoticeCode, WaitRecord, wait_flag};
use perfdata::sample::ABSENT;
use perfdata::{Extension, SampleId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::losses::Losses;
use super::messages::{
    self, BLOCKED, OpenWaitStack, RUNNABLE, RUNNING, StackMessage, Stacks, Totals,
};
use super::pieces::Pieces;
use super::programs::Programs;
use super::samples::{Samples, Wait, runnable_flags};
use super::timeline::Timeline;
use super::times::ThreadTimes;
use super::{Settings, open_wait};
use crate::source::{CallGraph, Options, Sink};
use crate::sys::ringbuf::RingBuf;
use crate::sys::{Cause, Plain, usercopy};
use crate::target::Scope;

const TOTALS_INTERVAL: Duration = Duration::from_secs(1);
/// With `--min-span`, where they would make up most of the file.
const RARE_TOTALS: Duration = Duration::from_secs(600);
/// A thread that changes state just as it is read is read again, in a further pass.
const LAST_PASSES: usize = 8;

pub struct Follower {
    programs: Programs,
    pieces: Pieces,
    samples: Samples,
    times: ThreadTimes,
    timeline: Option<Timeline>,
    threshold: u64,
    call_graph: CallGraph,
    next_totals: Instant,
    totals_interval: Duration,
    /// How much of each wait was written while it was still going on, by its thread and its `ran`.
    advances: FxHashMap<((u64, u64), u64), [u64; 2]>,
    /// The threads that the last pass has accounted for. Their waits from this `ran` on are left out.
    closed: FxHashMap<(u64, u64), u64>,
    /// The wakers outside the target whose mappings were asked for. `None` if all are recorded.
    outsiders: Option<FxHashSet<(u32, [u8; 16])>>,
    /// The process of each thread whose stack we may not read.
    unreadable_stacks: Vec<u32>,
    told_of_full_table: bool,
    latest: u64,
}

impl Follower {
    pub fn start(
        mut programs: Programs,
        settings: &Settings,
        options: &Options,
        scope: &Scope,
        sink: &mut Sink,
    ) -> Result<Self, Cause> {
        programs.follow(scope, options)?;
        let threshold = settings.threshold.as_nanos() as u64;
        sink.records.extension(&Extension::Waits(WaitRecord::Threshold { nanoseconds: threshold }));
        if let Err(cause) = usercopy::check() {
            let text =
                format!("the stacks of waits and wakers follow only frame pointers: {cause}");
            let notice = Notice::note(NoticeCode::StackCopyShort, text);
            sink.records.extension(&Extension::Notice(notice));
        }
        let timeline = || Timeline::start(&programs, &settings.spans, options, scope, sink);
        let totals_interval =
            if options.min_span.is_zero() { TOTALS_INTERVAL } else { RARE_TOTALS };
        Ok(Self {
            timeline: settings.timeline.then(timeline).transpose()?,
            programs,
            pieces: Pieces::default(),
            samples: Samples::new(options, settings.wakers),
            times: ThreadTimes::default(),
            threshold,
            call_graph: options.call_graph,
            next_totals: Instant::now() + totals_interval,
            totals_interval,
            advances: FxHashMap::default(),
            closed: FxHashMap::default(),
            outsiders: (!matches!(scope, Scope::Machine { .. })).then(FxHashSet::default),
            unreadable_stacks: Vec::new(),
            told_of_full_table: false,
            latest: 0,
        })
    }

    pub fn wake_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.programs.timeline_ring.iter().chain([&self.programs.ring]).map(RingBuf::wake_fd)
    }

    pub fn drain(&mut self, sink: &mut Sink) -> Result<(), Cause> {
        if Instant::now() >= self.next_totals {
            self.update_totals(false, sink)?;
        }
        self.receive(sink);
        self.programs.tend()
    }

    /// With `closes_totals`, the threads' totals too take in the waits that are going on.
    pub fn cut(&mut self, closes_totals: bool, sink: &mut Sink) -> Result<(), Cause> {
        for (totals, stack) in self.programs.threads_with_stacks()? {
            if let Some(stack) = stack.filter(|_| totals.is_whole()) {
                // Only a long wait is sure to be a sample of its own when it ends.
                self.write_open_wait(&totals, &stack, self.threshold, sink);
            }
        }
        self.update_totals(closes_totals, sink)?;
        self.receive(sink);
        self.report_losses(0, sink);
        Ok(())
    }

    pub fn finish(mut self, sink: &mut Sink) -> Result<(), Cause> {
        self.timeline.iter_mut().for_each(Timeline::stop_spans);
        // Makes room for what comes during the passes.
        self.receive(sink);
        let mut torn = self.close_threads(sink)?;
        for _ in 1..LAST_PASSES {
            if torn > 0 {
                torn = self.close_threads(sink)?;
            }
        }
        self.programs.detach();
        self.receive(sink);
        self.report_losses(torn, sink);
        self.timeline.into_iter().for_each(|timeline| timeline.finish(self.latest, sink));
        Ok(())
    }

    fn receive(&mut self, sink: &mut Sink) {
        self.timeline.iter_mut().for_each(|timeline| timeline.receive(&mut self.programs, sink));
        let (is_whole, copies) = (self.call_graph == CallGraph::Whole, self.programs.copies);
        let Self { programs, pieces, samples, times, advances, closed, outsiders, latest, .. } =
            self;
        programs.ring.drain(|mut bytes| {
            if pieces.add(bytes) {
                return;
            }
            if messages::is_totals(bytes) {
                let totals = Totals::take(&mut bytes);
                if let Some(totals) = totals.filter(|totals| !closed.contains_key(&totals.key())) {
                    *latest = totals.time.max(*latest);
                    times.close(&totals, samples, sink);
                }
            } else if let Some(mut message) = StackMessage::take(&mut bytes) {
                let mut whole = is_whole.then(|| pieces.take(message.pieces));
                // No copy was meant to be made, so none is missed.
                whole.iter_mut().filter(|_| !copies).for_each(|stack| stack.add_memory(0, &[]));
                if message.is_waker() {
                    let (pid, comm) = (message.who.pid, message.who.comm);
                    let is_outsider = message.is_outsider != 0;
                    if is_outsider
                        && outsiders.as_mut().is_some_and(|known| known.insert((pid, comm)))
                    {
                        sink.other_processes.push(pid);
                    }
                    return samples.waker(&message, message.stacks(bytes, whole.as_ref()), sink);
                }
                let key = (message.task, message.start);
                if closed.get(&key).is_some_and(|&ran| message.ran >= ran) {
                    return;
                }
                if let Some(advance) = advances.remove(&(key, message.ran)) {
                    message.leave_out(advance);
                }
                samples.message(&message, message.stacks(bytes, whole.as_ref()), sink);
            }
        });
        samples.name_cgroups(sink);
        times.flush(sink);
        if programs.losses().unfollowed_threads > 0 && !self.told_of_full_table {
            self.told_of_full_table = true;
            let text = "the table of threads was full, so some threads' waits are missing; record \
                        fewer, or start once they exist";
            sink.records.extension(&Extension::Notice(Notice::warning(
                NoticeCode::OffCpuThreadsMissed,
                text,
            )));
        }
    }

    /// Keeps the totals current, for a recording that is never closed.
    fn update_totals(&mut self, to_now: bool, sink: &mut Sink) -> Result<(), Cause> {
        let began = Instant::now();
        for totals in self.programs.threads()? {
            if totals.is_whole() {
                self.times.update(&totals, to_now, &mut self.samples, sink);
            }
        }
        // However many tasks the machine has, this takes a thousandth of a CPU.
        self.next_totals =
            began + (began.elapsed() * 1000).clamp(self.totals_interval, 30 * self.totals_interval);
        Ok(())
    }

    /// Accounts for the threads that are still there. Returns how many need another pass.
    fn close_threads(&mut self, sink: &mut Sink) -> Result<u64, Cause> {
        let mut torn = 0;
        for (totals, stack) in self.programs.threads_with_stacks()? {
            if self.closed.contains_key(&totals.key()) {
                continue;
            }
            if !totals.is_whole() {
                torn += 1;
                continue;
            }
            // A thread that is running has the same `ran` as in the wait that it came back from.
            let ran = totals.thread.total[RUNNING] + u64::from(stack.is_none());
            self.closed.insert(totals.key(), ran);
            self.latest = totals.time.max(self.latest);
            self.timeline.iter_mut().for_each(|timeline| timeline.close(&totals));
            if let Some(stack) = stack {
                self.write_open_wait(&totals, &stack, 0, sink);
            }
            self.times.close(&totals, &mut self.samples, sink);
        }
        Ok(torn)
    }

    fn write_open_wait(
        &mut self,
        totals: &Totals,
        stack: &OpenWaitStack,
        shortest: u64,
        sink: &mut Sink,
    ) {
        let thread = &totals.thread;
        let mut length = [thread.slept, 0];
        length[thread.state as usize] = totals.present();
        let due = length.map(|length| if length >= shortest { length } else { 0 });
        if due == [0; 2] {
            return;
        }
        let written =
            self.advances.insert((totals.key(), thread.total[RUNNING]), due).unwrap_or_default();

        let registers = (stack.has_registers != 0).then_some(&stack.registers);
        let user =
            registers.and_then(|_| self.read_user_stack(totals, stack, sink)).unwrap_or_default();
        let whole = (self.call_graph == CallGraph::Whole).then(|| user.whole());
        let frames = stack.frames.iter().take(stack.kernel_bytes as usize / 8);
        let kernel: Vec<u8> = frames.flat_map(|frame| frame.to_le_bytes()).collect();
        let stacks = Stacks {
            kernel: &kernel,
            user: &user.frames,
            registers,
            memory: &user.top,
            whole: whole.as_ref(),
        };

        let flags = u64::from(thread.flags);
        let cookie = thread.waker_cookie << wait_flag::COOKIE_SHIFT;
        let mut addr =
            [cookie | flags & (wait_flag::IO | wait_flag::CUT), runnable_flags(flags, length)];
        addr[thread.state as usize] |= wait_flag::CUT;
        for state in [RUNNABLE, BLOCKED].into_iter().filter(|&state| due[state] > written[state]) {
            let length = due[state] - written[state];
            // The thread resumed while its stack was being read.
            if kernel.is_empty() && registers.is_none() {
                let is_long = length >= self.threshold;
                addr[state] = if is_long { wait_flag::LOST } else { wait_flag::REST };
                self.times.lost += if is_long { length } else { 0 };
            }
            self.samples
                .wait(&Wait { length, stacks, ..totals.wait(state, length, addr[state]) }, sink);
        }
    }

    fn read_user_stack(
        &mut self,
        totals: &Totals,
        stack: &OpenWaitStack,
        sink: &mut Sink,
    ) -> Option<open_wait::UserSide> {
        let task = (totals.thread.pid, totals.thread.tid);
        let read = open_wait::read(task, stack, self.call_graph, sink.interpreters.as_mut());
        let is_denied =
            read.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        self.unreadable_stacks.extend(is_denied.then_some(totals.thread.pid));
        // The memory belongs to this wait only if the thread has not run since.
        let now = self.programs.thread(totals.task)?;
        let has_run =
            now.state as usize == RUNNING || now.total[RUNNING] != totals.thread.total[RUNNING];
        read.ok().filter(|_| !has_run)
    }

    /// Tells of what was lost since the last call.
    fn report_losses(&mut self, torn: u64, sink: &mut Sink) {
        let losses = self.programs.take_losses();
        for state in [BLOCKED, RUNNABLE] {
            let (period, addr) = (losses.departed_time[state], wait_flag::LOST);
            let at = SampleId { pid: ABSENT, tid: ABSENT, time: self.latest, cpu: 0 };
            let stacks = Stacks::default();
            if period > 0 {
                self.times.lost += period;
                self.samples
                    .wait(&Wait { state, at, cgroup: 0, period, length: 0, addr, stacks }, sink);
            }
        }
        let missing = Losses {
            time: std::mem::take(&mut self.times.lost),
            wakers: losses.wakers,
            unsettled: losses.departures + torn,
            unreadable_stacks: std::mem::take(&mut self.unreadable_stacks),
        };
        missing.report(sink);
    }
}
