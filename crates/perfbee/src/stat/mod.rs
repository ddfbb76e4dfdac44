//! `perfbee stat`: runs the target, and prints its counts at intervals or at the end.

mod args;
mod metrics;

mod plan;

mod rows;

mod fields;
mod times;

mod gate;

mod text;

mod printer;

use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

pub use args::Args;
use capture::counters::{Counters, TEND_EVERY, children_times};
use capture::record::{Control, Order};
use capture::target::{Stdout, Target, exit_code};
use gate::Gate;
use perfdata::extension::{Notice, NoticeCode};
use plan::Plan;
use printer::Printer;
use rows::Run;

struct Session<'a> {
    args: &'a Args,
    plan: &'a Plan,
    printer: Printer,
    control: Control,
    saw_anything: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    capture::sys::set_verbose(args.verbose > 0);
    let mut turns = args.steering.delay.iter().flat_map(|delay| &delay.turns);
    anyhow::ensure!(
        turns.all(|(_, order)| *order == Order::Enable),
        "-D takes ranges only in `record`; use -D with --timeout, or --control"
    );
    let channel = args.steering.open()?;
    let plan = Plan::new(&args)?;
    let open = || -> anyhow::Result<_> {
        let target = Target::new(plan.scope.clone(), &args.target.command, Stdout::Inherit)?;
        Ok((plan.open(target.scope())?, target))
    };
    // The output file is replaced only once counting is sure to work.
    let mut opened = Some(open()?);
    let (printer, control) = (Printer::new(&args, &plan)?, crate::record::catch_signals()?);
    let events = opened.iter().flat_map(|(counters, _)| counters.events());
    let names = events.map(|event| event.name.clone()).collect();
    channel.map(|channel| channel.serve(&control, names)).transpose()?;
    let mut session = Session { args: &args, plan: &plan, printer, control, saw_anything: false };

    let times_before = children_times();
    let (mut runs, mut events, mut notices) = (Vec::new(), Vec::new(), Vec::new());
    let mut failure: Option<ExitStatus> = None;
    for _ in 0..args.repeat {
        let (mut counters, mut target) = opened.take().map_or_else(open, Ok)?;
        let run = session.measure(&mut *counters, &mut target);
        let status = target.finish();
        runs.push(run?);
        failure = status.filter(|status| !status.success()).or(failure);
        events = counters.events().to_vec();
        notices.extend(counters.notices());
        if session.control.is_stopped() {
            break;
        }
    }
    if runs.len() > 1 && session.control.is_stopped() {
        // A part of a run would drag the mean down.
        runs.pop();
    }

    if args.interval_print.is_none() {
        let now = children_times();
        // These are of the command's whole life.
        let is_whole = plan.scope.is_none() && !args.steering.is_used();
        let times = is_whole.then(|| [0, 1].map(|kind| now[kind] - times_before[kind]));
        session.printer.summary(&rows::of(&runs, &events, &plan), &runs, times)?;
    }
    if plan.each_cgroup && !session.saw_anything {
        notices
            .push(Notice::warning(NoticeCode::NoCgroup, "no cgroup ever fitted --for-each-cgroup"));
    } else {
        notices.extend(plan.patterns.iter().filter_map(plan::Pattern::unmatched));
    }
    session.printer.tell(notices)?;
    Ok(failure.map_or(ExitCode::SUCCESS, |status| exit_code(status).into()))
}

impl Session<'_> {
    /// Counts until the end, printing each interval. Returns the last, which without -I is all.
    fn measure(&mut self, counters: &mut dyn Counters, target: &mut Target) -> anyhow::Result<Run> {
        let interval = self.args.interval_print;
        counters.start()?;
        let mut gate = Gate::start(!self.args.steering.starts_off(), counters, target.scope())?;
        let mut started = Instant::now();
        target.start()?;
        // As in perf, intervals and the timeout begin after the delay.
        if let Some(&(delay, _)) = self.args.steering.delay.iter().flat_map(|it| &it.turns).next()
            && !self.wait(&mut gate, counters, target, Some(started + delay))?
        {
            gate.turn(true, counters)?;
            started = Instant::now();
        }
        let deadline = self.args.timeout.map(|timeout| started + timeout);
        let (mut since, mut intervals) = (started, 0);
        loop {
            // Intervals keep to one grid, and skip the points that were missed.
            let next = interval.map(|interval| {
                let past = (since - started).as_nanos() % interval.as_nanos();
                since + interval - Duration::from_nanos(past as u64)
            });
            let has_ended =
                self.wait(&mut gate, counters, target, next.into_iter().chain(deadline).min())?;
            let now = Instant::now();
            let run = gate.take(counters)?;
            self.saw_anything |= !run.readings.is_empty();
            (since, intervals) = (now, intervals + 1);
            if interval.is_some() {
                let rows = rows::of(std::slice::from_ref(&run), counters.events(), self.plan);
                self.printer.interval(&rows, now - started)?;
                self.printer.tell(counters.notices())?;
            }
            let is_late = deadline.is_some_and(|deadline| now >= deadline);
            if has_ended
                || is_late
                || self.args.interval_count.is_some_and(|most| intervals >= u64::from(most))
            {
                return Ok(run);
            }
        }
    }

    /// Returns whether the target has ended, or the user has asked to stop.
    fn wait(
        &self,
        gate: &mut Gate,
        counters: &mut dyn Counters,
        target: &mut Target,
        until: Option<Instant>,
    ) -> anyhow::Result<bool> {
        // After a delay that was cut short, its wake-up is used up.
        while !self.control.is_stopped() {
            let left = until
                .map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
            let mut wake_fds = counters.wake_fds();
            wake_fds.push(self.control.wake_fd());
            let has_ended = target.wait(Some(left.min(TEND_EVERY)), &wake_fds);
            self.control.clear_wakeups();
            if let Some((order, answer)) = self.control.take_order() {
                match order {
                    Order::Enable => gate.turn(true, counters)?,
                    Order::Disable | Order::Stop => gate.turn(false, counters)?,
                    Order::Snapshot | Order::Ping => {}
                }
                answer(Ok(()));
                if order == Order::Stop {
                    self.control.request_stop();
                }
            }
            if has_ended || self.control.is_stopped() {
                return Ok(true);
            }
            if until.is_some_and(|until| Instant::now() >= until) {
                return Ok(false);
            }
            counters.tend()?;
        }
        Ok(true)
    }
}
