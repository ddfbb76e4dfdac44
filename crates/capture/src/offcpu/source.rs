//! The recorder's source of waits.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use perfdata::extension::{Notice, WaitRecord, wait_flag};
use perfdata::sample::ABSENT;
use perfdata::{Event, Extension, Features, RecordBuf, SampleId};
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use super::messages::{
    self, BLOCKED, ParkedStack, Plain, RUNNABLE, RUNNING, StackMessage, Stacks, Totals,
};
use super::programs::{Pass, Programs, stack_limit};
use super::samples::{Samples, Wait, runnable_flags};
use super::{Settings, parked};
use crate::bpf::Error;
use crate::record::{CallGraph, Options, Sink, Source, SourceError};
use crate::target::Scope;

const CANNOT: &str = "cannot record off-CPU time";
const TOTALS_INTERVAL: Duration = Duration::from_secs(1);
/// A thread that changes state just as it is read is read again, in a further pass.
const LAST_PASSES: usize = 8;

pub struct OffCpu {
    programs: Programs,
    samples: Samples,
    ledger: Ledger,
    threshold: Duration,
    call_graph: CallGraph,
    next_totals: Instant,
    /// The threads that the last pass has accounted for, and when each last changed state.
    closed: FxHashMap<(u64, u64), u64>,
    unreadable_stacks: u64,
    latest: u64,
}

impl OffCpu {
    pub fn new(settings: &Settings, options: &Options) -> Result<Self, Error> {
        if options.clockid != libc::CLOCK_MONOTONIC {
            let error = Error::new("waits are timed by the monotonic clock", Some("-k monotonic"));
            return Err(error.context(CANNOT));
        }
        let programs = Programs::load(settings, options.call_graph, true);
        Ok(Self {
            programs: programs.map_err(|error| error.context(CANNOT))?,
            samples: Samples::new(options, settings.wakers),
            ledger: Ledger::default(),
            threshold: settings.threshold,
            call_graph: options.call_graph,
            next_totals: Instant::now() + TOTALS_INTERVAL,
            closed: FxHashMap::default(),
            unreadable_stacks: 0,
            latest: 0,
        })
    }

    fn receive(&mut self, out: &mut RecordBuf) {
        let Self { programs, samples, ledger, closed, latest, .. } = self;
        programs.receive(|mut bytes| {
            if messages::is_totals(bytes) {
                let totals = Totals::take(&mut bytes);
                if let Some(totals) = totals.filter(|totals| !closed.contains_key(&totals.key())) {
                    *latest = totals.time.max(*latest);
                    ledger.close(&totals, samples, out);
                }
            } else if let Some(message) = StackMessage::take(&mut bytes) {
                let closed_at = closed.get(&(message.task, message.start));
                if closed_at.is_none_or(|&since| message.time <= since) {
                    samples.message(&message, bytes, out);
                }
            }
        });
        samples.name_cgroups(out);
        ledger.flush(out);
    }

    /// Keeps the totals current, for a recording that is never closed.
    fn update_totals(&mut self, out: &mut RecordBuf) -> Result<(), Error> {
        let began = Instant::now();
        let output = self.programs.visit_tasks(Pass::PASS_TOTALS)?;
        let mut rest = output.as_slice();
        while let Some(totals) = Totals::take(&mut rest) {
            if totals.is_whole() {
                self.ledger.update(&totals, &mut self.samples, out);
            }
        }
        // However many tasks the machine has, this takes a thousandth of a CPU.
        self.next_totals =
            began + (began.elapsed() * 1000).clamp(TOTALS_INTERVAL, 30 * TOTALS_INTERVAL);
        Ok(())
    }

    /// Accounts for the threads that are still there. Returns how many need another pass.
    fn close_threads(&mut self, out: &mut RecordBuf) -> Result<u64, Error> {
        let output = self.programs.visit_tasks(Pass::PASS_LAST)?;
        let (mut rest, mut torn) = (output.as_slice(), 0);
        while let Some(totals) = Totals::take(&mut rest) {
            let is_waiting = totals.thread.state as usize != RUNNING;
            let stack = if is_waiting { ParkedStack::take(&mut rest) } else { None };
            if self.closed.contains_key(&totals.key()) {
                continue;
            }
            if !totals.is_whole() {
                torn += 1;
                continue;
            }
            self.closed.insert(totals.key(), totals.thread.since);
            self.latest = totals.time.max(self.latest);
            if let Some(stack) = stack {
                self.write_open_wait(&totals, &stack, out);
            }
            self.ledger.close(&totals, &mut self.samples, out);
        }
        Ok(torn)
    }

    fn write_open_wait(&mut self, totals: &Totals, stack: &ParkedStack, out: &mut RecordBuf) {
        let thread = &totals.thread;
        let registers = (stack.has_registers != 0).then_some(&stack.registers);
        let user = registers.and_then(|registers| self.read_user_stack(totals, registers));
        let user = user.unwrap_or_default();
        let frames = stack.frames.iter().take(stack.kernel_bytes as usize / 8);
        let kernel: Vec<u8> = frames.flat_map(|frame| frame.to_le_bytes()).collect();
        let stacks =
            Stacks { kernel: &kernel, user: &user.frames, registers, memory: &user.memory };

        let mut length = [thread.slept, 0];
        length[thread.state as usize] = totals.present();
        let flags = u64::from(thread.flags);
        let cookie = thread.waker_cookie << wait_flag::COOKIE_SHIFT;
        let mut addr =
            [cookie | flags & (wait_flag::IO | wait_flag::CUT), runnable_flags(flags, length)];
        addr[thread.state as usize] |= wait_flag::CUT;
        for state in [RUNNABLE, BLOCKED].into_iter().filter(|&state| length[state] > 0) {
            let length = length[state];
            // The thread resumed while its stack was being read.
            if kernel.is_empty() && registers.is_none() {
                let is_long = u128::from(length) >= self.threshold.as_nanos();
                addr[state] = if is_long { wait_flag::LOST } else { wait_flag::REST };
                self.ledger.lost += if is_long { length } else { 0 };
            }
            self.samples
                .wait(&Wait { length, stacks, ..totals.wait(state, length, addr[state]) }, out);
        }
    }

    fn read_user_stack(
        &mut self,
        totals: &Totals,
        registers: &[u64; 33],
    ) -> Option<parked::UserStack> {
        let follow = !matches!(self.call_graph, CallGraph::Dwarf { .. });
        let read = parked::read(totals.thread.tid, registers, stack_limit(self.call_graph), follow);
        let is_denied =
            read.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        self.unreadable_stacks += u64::from(is_denied);
        // The memory belongs to this wait only if the thread has not run since.
        let now = self.programs.thread(totals.task)?;
        let has_run =
            now.state as usize == RUNNING || now.total[RUNNING] != totals.thread.total[RUNNING];
        read.ok().filter(|_| !has_run)
    }

    fn report_losses(&mut self, torn: u64, out: &mut RecordBuf) {
        let losses = self.programs.losses();
        for state in [BLOCKED, RUNNABLE] {
            let (period, addr) = (losses.departed_time[state], wait_flag::LOST);
            let at = SampleId { pid: ABSENT, tid: ABSENT, time: self.latest, cpu: 0 };
            let stacks = Stacks::default();
            if period > 0 {
                self.ledger.lost += period;
                self.samples
                    .wait(&Wait { state, at, cgroup: 0, period, length: 0, addr, stacks }, out);
            }
        }
        let lost_ms = self.ledger.lost as f64 / 1e6;
        let (unfollowed, wakers) = (losses.unfollowed_threads, losses.wakers);
        let (unsettled, unreadable) = (losses.departures + torn, self.unreadable_stacks);
        let mut warn = |count: u64, code, text: String| {
            if count > 0 {
                out.extension(&Extension::Notice(Notice::warning(code, text)));
            }
        };
        let advice = "raise --off-cpu-thresh, or copy less stack";
        let text =
            format!("{lost_ms:.3} ms of waiting lost its stacks and is under [lost]; {advice}");
        warn(self.ledger.lost, "off-cpu-lost", text);
        warn(wakers, "off-cpu-wakers-lost", format!("{wakers} wakers were lost; {advice}"));
        let text = format!(
            "the table of threads was full {unfollowed} times, so some threads' time is missing; \
             record fewer, or start once they exist"
        );
        warn(unfollowed, "off-cpu-threads-missed", text);
        let text = format!(
            "the last totals of {unsettled} threads were lost, so their running time is short; {advice}"
        );
        warn(unsettled, "off-cpu-totals-lost", text);
        let text = format!(
            "{unreadable} threads that were still waiting at the end lack their user callers; \
             reading them needs CAP_SYS_PTRACE"
        );
        warn(unreadable, "off-cpu-stacks-unreadable", text);
    }
}

impl Source for OffCpu {
    fn events(&self) -> Vec<Event> {
        self.samples.events.clone()
    }

    fn wake_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.programs.wake_fd()]
    }

    fn start(&mut self, scope: &Scope, sink: &mut Sink) -> Result<(), SourceError> {
        let nanoseconds = self.threshold.as_nanos() as u64;
        sink.records.extension(&Extension::Waits(WaitRecord::Threshold { nanoseconds }));
        Ok(self.programs.follow(scope).map_err(|error| error.context(CANNOT))?)
    }

    fn drain(&mut self, sink: &mut Sink) -> Result<(), SourceError> {
        if Instant::now() >= self.next_totals {
            self.update_totals(&mut sink.records)?;
        }
        self.receive(&mut sink.records);
        Ok(self.programs.repair_doorbells()?)
    }

    fn finish(&mut self, sink: &mut Sink, _: &mut Features) -> Result<(), SourceError> {
        let out = &mut sink.records;
        // Makes room for what comes during the passes.
        self.receive(out);
        let mut torn = self.close_threads(out)?;
        for _ in 1..LAST_PASSES {
            if torn > 0 {
                torn = self.close_threads(out)?;
            }
        }
        self.programs.detach();
        self.receive(out);
        self.report_losses(torn, out);
        Ok(())
    }
}
