//! The views of a profile in nanoseconds: on the CPU, off it, or both.

use std::cmp::Reverse;

use perfdata::Event;
use perfdata::attr::{field, flag};
use perfdata::sample::ABSENT;

use super::threads::{self, Life};
use super::{Kind, WaitClass};
use crate::selection::{Selection, View};
use crate::split_event::cpu_events;
use crate::{Error, Marker, Notice, NoticeCode, Profile, Recording, Row};

impl View {
    /// Turns the periods of CPU samples into nanoseconds, and fills [`super::Accounts::threads`].
    pub(crate) fn divide_time(
        self,
        recording: &Recording,
        profile: &mut Profile,
    ) -> Result<Selection, Error> {
        let all = recording.events();
        let waits: Vec<usize> =
            (0..all.len()).filter(|&index| Kind::is_wait(&all[index])).collect();
        if waits.is_empty() && self != Self::Cpu {
            let text = "this recording has no time off the CPU; record with --off-cpu";
            return Err(Error::Options(text.into()));
        }
        let has_switches = recording.has_switches();
        if !has_switches && self != Self::Cpu {
            let text = "perf leaves out time spent waiting for a CPU after preemption, and threads \
                that stay blocked; `perfbee record --off-cpu` has both";
            recording.about.add_notice(Notice::warning(NoticeCode::PerfOffCpu, text));
        }
        let mut events = if self == Self::OffCpu { Vec::new() } else { cpu_events(all) };
        if has_switches {
            self.divide_running_time(recording, profile, &mut events);
        } else if self != Self::OffCpu {
            estimate_running_time(recording, profile, &events)?;
        }
        events.extend(waits.iter().filter(|_| self != Self::Cpu));
        Ok(Selection::of_view(self, events, profile))
    }

    /// Shares each thread's running time among its CPU samples.
    fn divide_running_time(
        self,
        recording: &Recording,
        profile: &mut Profile,
        events: &mut Vec<usize>,
    ) {
        let lives = threads::lives(recording, profile);
        let chosen = |life: &&Life| profile.filter.has_thread(recording.thread(life.totals.thread));
        profile.waits.threads = lives.values().filter(chosen).map(|life| life.totals).collect();
        profile.waits.threads.sort_by_key(|thread| Reverse((thread.running, thread.total)));
        if !profile.filter.times.0.is_empty() {
            let text = "with --time, a thread's totals are estimated from the samples of its waits";
            recording.about.add_notice(Notice::note(NoticeCode::ThreadTimesEstimated, text));
        }
        if self == Self::OffCpu {
            return;
        }
        let sampled = lives.values().filter(|life| life.seen.cpu_period > 0);
        let (running, period) = sampled.fold((0.0, 0.0), |(running, period), life| {
            (running + life.totals.running as f64, period + life.seen.cpu_period as f64)
        });
        // The idle task, and threads in the last of their exit, have samples but no wall-clock time.
        let is_clock =
            events.first().is_some_and(|&event| recording.events()[event].attr.is_clock());
        let unfollowed = match self {
            Self::Wall => 0.0,
            _ if is_clock => 1.0,
            _ => running / f64::max(period, 1.0),
        };
        let scale = |thread| match lives.get(&recording.thread(thread).life) {
            Some(life) => life.totals.running as f64 / life.seen.cpu_period.max(1) as f64,
            None => unfollowed,
        };
        let is_cpu = |row: &Row| events.contains(&usize::from(row.event));
        let is_idle = |row: &Row| is_cpu(row) && recording.thread(row.thread).tid == 0;
        let drops_idle = self == Self::Wall && profile.rows.iter().any(is_idle);
        rescale(profile.rows.iter_mut().filter(|row| is_cpu(row)), scale);
        profile.retain_rows(|row| row.period > 0 || !is_cpu(row));
        let seen = profile.waits.seen.iter().zip(0..).filter(|(seen, _)| seen.covered_period > 0);
        let shares = seen.map(|(seen, id)| seen.covered_period as f64 * scale(crate::ThreadId(id)));
        let mut total = shares.sum::<f64>().round() as u64;
        if drops_idle {
            let text = "idle CPUs, and the interrupts and BPF programs that ran on them, are no \
                thread's time; --view cpu shows them";
            recording.about.add_notice(Notice::note(NoticeCode::IdleLeftOut, text));
        }

        // Without an event for the CPU, any that is not about waits can carry the running time.
        if events.is_empty() {
            let other = |event: &Event| Kind::of(event).is_none();
            events.extend(recording.events().iter().position(other));
            profile.retain_rows(|row| !events.contains(&usize::from(row.event)));
            let text = "no clock or cycles event covers both user and kernel code, so running time \
                has no stacks; --view events has the samples";
            recording.about.add_notice(Notice::note(NoticeCode::RunningTimeNotSampled, text));
        }
        let Some(&event) = events.first() else { return };
        let stack = profile.intern(&[recording.ids.marker(Marker::NotSampled)]);
        let has_cgroups = recording.events()[event].attr.samples(field::CGROUP);
        let is_unsampled = |life: &&Life| life.seen.cpu_period == 0 && life.totals.running > 0;
        let by_cpu = !profile.filter.cpus.is_empty();
        for Life { totals, .. } in lives.values().filter(is_unsampled).filter(|_| !by_cpu) {
            let (thread, period, filter) = (totals.thread, totals.running, &profile.filter);
            total = total.saturating_add(period);
            if filter.has_thread(recording.thread(thread))
                && filter.dsos.is_empty()
                && filter.symbols.is_empty()
                && filter.parent.as_ref().is_none_or(|parent| !parent.excludes_others)
            {
                let (event, wait) = (event as u16, WaitClass::default());
                let cgroup = if has_cgroups { totals.cgroup } else { 0 };
                profile.add_row(Row {
                    event,
                    thread,
                    cpu: ABSENT,
                    cgroup,
                    time: None,
                    stack,
                    wait,
                    samples: 0,
                    period,
                });
            }
        }
        for &other in events.iter() {
            crate::location::slot(&mut profile.totals, other).period = 0;
        }
        profile.totals[event].period = total;
    }
}

/// Rounds each thread's running sum, so that its total is the same however its samples are split
/// into rows.
fn rescale<'a>(rows: impl Iterator<Item = &'a mut Row>, scale: impl Fn(crate::ThreadId) -> f64) {
    let mut sums: Vec<u64> = Vec::new();
    for row in rows {
        let (sum, scale) =
            (crate::location::slot(&mut sums, row.thread.index()), scale(row.thread));
        let scaled = |period: u64| (period as f64 * scale).round() as u64;
        let before = scaled(*sum);
        *sum = sum.saturating_add(row.period);
        row.period = scaled(*sum) - before;
    }
}

/// Without switch timestamps, only the samples themselves can tell.
fn estimate_running_time(
    recording: &Recording,
    profile: &mut Profile,
    events: &[usize],
) -> Result<(), Error> {
    let attrs: Vec<_> =
        events.iter().map(|&event| (event, recording.events()[event].attr)).collect();
    if attrs.first().is_some_and(|(_, attr)| attr.is_clock()) {
        return Ok(());
    }
    if attrs.is_empty()
        || !attrs.iter().all(|(_, attr)| attr.has(flag::FREQ) && attr.sample_period > 0)
    {
        let text = "time on the CPU needs samples of cpu-clock, or of cycles at a frequency (-F)";
        return Err(Error::Options(text.into()));
    }
    for (event, attr) in attrs {
        let total = crate::location::slot(&mut profile.totals, event);
        let nanoseconds = total.samples as f64 * 1e9 / attr.sample_period as f64;
        let scale = nanoseconds / total.period.max(1) as f64;
        total.period = nanoseconds as u64;
        rescale(profile.rows.iter_mut().filter(|row| usize::from(row.event) == event), |_| scale);
    }
    let text = "time on the CPU is estimated from the number of samples and their frequency";
    recording.about.add_notice(Notice::note(NoticeCode::RunningTimeEstimated, text));
    Ok(())
}
