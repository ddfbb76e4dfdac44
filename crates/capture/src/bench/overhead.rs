//! What a run costs only because it has a system call to itself.
//!
//! The empty program shows the cost of reading the clock. But the call also leaves the caches and
//! the predictors cold for the program's code, which can add a third to its time. To see how much,
//! one packet is run in many calls, and as often in the kernel's loop. Whatever the program's
//! state, both take the same paths, as long as it leaves the packet the same length.

use super::empty::Empty;
use super::hook::{Hook, Output};
use super::instance::Instance;
use super::packets::TURN;
use super::undo::Undo;
use crate::sys::Cause;

const EMPTY_RUNS: usize = 32;
/// Above this many nanoseconds a run, a cold start is lost in the rest.
const LONG_RUN: u32 = 5000;
/// The most of a run's time that is put down to the call.
const LARGEST_SHARE: f64 = 0.4;

/// In nanoseconds a run.
#[derive(Default)]
pub struct Overhead {
    /// The empty program in the kernel's loop: what it takes to call a program at all.
    calls: Vec<f64>,
    /// The program's time in a call of its own, and how much less it takes in the loop.
    alone: Vec<f64>,
    penalties: Vec<f64>,
}

/// The mean of runs that are all alike, without those that were interrupted.
pub fn usual(times: &[u32]) -> f64 {
    let limit = interrupted_above(times.iter().copied().min().unwrap_or(0));
    let kept = times.iter().filter(|&&time| time <= limit);
    kept.clone().map(|&time| f64::from(time)).sum::<f64>() / kept.count().max(1) as f64
}

/// An interrupt takes a microsecond or more.
pub fn interrupted_above(fastest: u32) -> u32 {
    fastest.saturating_mul(2).saturating_add(1000)
}

pub fn empty_time(empty: &Empty, frame: &[u8]) -> Result<f64, Cause> {
    let mut times = [0; EMPTY_RUNS];
    for time in &mut times {
        *time = empty.run(frame, 1)?.nanoseconds;
    }
    Ok(usual(&times[1..]))
}

pub struct Probe<'a> {
    pub hook: Hook,
    pub empty: &'a Empty,
    pub instance: &'a Instance,
    /// With the number of packets after which a pass applies it.
    pub undo: Option<(&'a Undo, usize)>,
}

impl Overhead {
    /// Leaves the instance's maps in no useful state.
    pub fn probe(
        &mut self,
        probe: &Probe<'_>,
        frame: &[u8],
        output: &mut Output,
    ) -> Result<(), Cause> {
        let clock = empty_time(probe.empty, frame)?;
        // The kernel rounds down, and reads the clock once for the whole loop.
        let per_repeat = |mean: u32| f64::from(mean) + 0.5 - clock / TURN as f64;
        let (mean, counted) = probe.empty.in_loop(frame, TURN as u32)?;
        let call = per_repeat(mean).max(0.5);
        // Statistics read the clock twice for each run, and count one of the readings.
        self.calls.push(counted.map_or(call, |counted| (2.0 * counted - call).max(0.5).min(call)));
        let found = alone_and_in_loop(probe, frame, output);
        let alone = found.map(|(alone, _)| alone - clock + call);
        self.alone.extend(alone);
        let penalty = alone.zip(found).map(|(alone, (_, in_loop))| alone - per_repeat(in_loop));
        self.penalties.push(penalty.unwrap_or(0.0));
        Ok(())
    }

    pub fn call(&self) -> f64 {
        middle(&self.calls)
    }

    /// What to multiply a time by that is free of the clock's cost, and whose mean is `mean`.
    pub fn warm_factor(&self, mean: f64) -> f64 {
        // A repeated packet may take a longer path than the capture does, with more to warm up.
        let share = middle(&self.penalties) / mean.max(middle(&self.alone));
        1.0 - share.clamp(-LARGEST_SHARE, LARGEST_SHARE)
    }
}

/// `None` if the two ways cannot be shown to do the same, or would take long to.
fn alone_and_in_loop(probe: &Probe<'_>, frame: &[u8], output: &mut Output) -> Option<(f64, u32)> {
    let Probe { hook, instance, undo, .. } = *probe;
    (0..3).find(|_| instance.run(frame).is_ok_and(|ran| ran.nanoseconds < LONG_RUN))?;
    // After these repeats the program has stripped or counted down whatever it would.
    instance.run_with(frame, TURN as u32, Some((hook, &mut *output))).ok()?;
    let settled = if matches!(hook, Hook::Socket(_)) { frame } else { output.data() }.to_vec();
    let first = instance.run_with(&settled, 1, Some((hook, &mut *output))).ok()?;
    if output.data().len() != settled.len() || output.has_notes() {
        return None;
    }
    let mut times = [0; TURN];
    for (index, time) in times.iter_mut().enumerate() {
        if let Some((undo, _)) = undo.filter(|&(_, packets)| packets < TURN && index % packets == 0)
        {
            undo.imitate(&instance.object);
        }
        *time = instance.run(&settled).ok().filter(|it| it.returned == first.returned)?.nanoseconds;
    }
    let in_loop = instance.run_with(&settled, TURN as u32, None).ok()?;
    (in_loop.returned == first.returned).then(|| (usual(&times), in_loop.nanoseconds))
}

/// The mean without the tenth at each end.
fn middle(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    let cut = (values.len() + 7) / 10;
    let kept = &values[cut..values.len() - cut];
    kept.iter().sum::<f64>() / kept.len().max(1) as f64
}
