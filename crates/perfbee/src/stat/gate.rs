//! Counts only while events are on. The counters themselves keep running, and are read at each
//! turn, which works alike for plain ones, shared ones and those of BPF programs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use capture::counters::{Basis, Counters, Place, Reading, Value};

use capture::target::Scope;

use super::rows::Run;
use super::times::Times;

pub struct Gate {
    /// `None` while events are off.
    on_since: Option<Instant>,
    /// For how long they were on before that, and what was counted, since the last `take`.
    elapsed: Duration,
    sums: BTreeMap<(Place, usize), Sum>,
    times: Times,
}

struct Sum {
    reading: Reading,
    /// The time that it covers, and the part of that in which it never had the hardware.
    seconds: f64,
    blind_seconds: f64,
}

impl Gate {
    /// Call it once the counters have started, and before the command has.
    pub fn start(is_on: bool, counters: &mut dyn Counters, scope: &Scope) -> Result<Self> {
        let (times, on_since) = (Times::start(counters, scope)?, is_on.then(Instant::now));
        Ok(Self { on_since, elapsed: Duration::ZERO, sums: BTreeMap::new(), times })
    }

    pub fn turn(&mut self, on: bool, counters: &mut dyn Counters) -> Result<()> {
        if on != self.on_since.is_some() {
            self.read(counters)?;
            self.on_since = on.then(Instant::now);
        }
        Ok(())
    }

    /// What was counted since the last call.
    pub fn take(&mut self, counters: &mut dyn Counters) -> Result<Run> {
        self.read(counters)?;
        let readings = std::mem::take(&mut self.sums).into_values().map(Sum::finish).collect();
        Ok(Run { readings, elapsed: std::mem::take(&mut self.elapsed) })
    }

    fn read(&mut self, counters: &mut dyn Counters) -> Result<()> {
        let now = Instant::now();
        let stretch = self.on_since.as_mut().map(|since| now - std::mem::replace(since, now));
        let mut run = Run { readings: counters.take()?, elapsed: stretch.unwrap_or_default() };
        self.times.fill(&mut run, counters.events());
        self.elapsed += run.elapsed;
        for reading in run.readings {
            let key = (reading.place.clone(), reading.event);
            let sum = self.sums.entry(key).or_insert_with(|| Sum::empty(&reading));
            stretch.inspect(|stretch| sum.add(reading, stretch.as_secs_f64()));
        }
        Ok(())
    }
}

impl Sum {
    fn empty(like: &Reading) -> Self {
        let value = if like.value == Value::Unsupported { like.value } else { Value::NotCounted };
        let basis = like.basis.map(|it| Basis { runs: None, error: None, dropped: 0, ..it });
        let reading = Reading { value, running: 0, coverage: 1.0, basis, ..like.clone() };
        Self { reading, seconds: 0.0, blind_seconds: 0.0 }
    }

    fn add(&mut self, new: Reading, seconds: f64) {
        let (old, before) = (&mut self.reading, self.seconds);
        self.seconds += seconds;
        if new.value == Value::NotCounted && new.coverage < 1.0 && new.basis.is_none() {
            self.blind_seconds += seconds;
        }
        if before == 0.0 {
            return *old = new;
        }
        old.coverage = (old.coverage * before + new.coverage * seconds) / self.seconds;
        old.running += new.running;
        let Value::Counted(more) = new.value else { return };
        let earlier = old.basis.filter(|_| old.value.number().is_some());
        old.value = Value::Counted(old.value.number().unwrap_or(0.0) + more);
        old.basis = earlier.zip(new.basis).map(both).or(new.basis);
    }

    /// A stretch without the hardware is taken to be like the rest.
    fn finish(mut self) -> Reading {
        if let (Value::Counted(value), true) = (&mut self.reading.value, self.blind_seconds > 0.0) {
            *value *= self.seconds / (self.seconds - self.blind_seconds);
        }
        self.reading
    }
}

fn both((one, other): (Basis, Basis)) -> Basis {
    let errors = [one.error, other.error].into_iter().flatten();
    Basis {
        runs: one.runs.zip(other.runs).map(|(one, other)| one + other),
        error: errors.reduce(f64::hypot),
        dropped: one.dropped + other.dropped,
        // An estimate in any stretch makes the sum one.
        ..if one.error.is_some() { one } else { other }
    }
}
