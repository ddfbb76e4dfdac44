//! What counting yields.

use std::collections::BTreeMap;

use crate::sys::Count;

/// One event's count in one place.
#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    pub event: usize,
    pub place: Place,
    pub value: Value,
    /// For how many nanoseconds it counted.
    pub running: u64,
    /// The share of the time, or of a BPF program's runs, from which the value was scaled up.
    pub coverage: f64,
    /// Its cgroup was removed, so no reading follows.
    pub last: bool,
    /// Set for a BPF program.
    pub basis: Option<Basis>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value {
    /// In the kernel's unit, before [`crate::event::Spec::scale`].
    Counted(f64),
    NotCounted,
    Unsupported,
}

impl Value {
    pub fn number(self) -> Option<f64> {
        if let Self::Counted(number) = self { Some(number) } else { None }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub program: Option<Subject>,
    pub cgroup: Option<String>,
    pub cpu: Option<u32>,
    /// Its id and its name.
    pub thread: Option<(u32, String)>,
}

/// The copies of one BPF program.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub name: String,
    pub kind: &'static str,
    pub tag: String,
    pub ids: Vec<u32>,
}

/// How a BPF program's figure was found, and how far to trust it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Basis {
    pub method: Method,
    /// The runs that the value covers, where that is known.
    pub runs: Option<f64>,
    /// The standard error of an estimate.
    pub error: Option<f64>,
    /// What measuring adds to each run. The value includes it.
    pub probe_cost: Option<f64>,
    /// The runs that were not measured, and that the value takes to be like the others.
    pub dropped: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Probes,
    Statistics,
    Sampling,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Probes => "probes",
            Self::Statistics => "statistics",
            Self::Sampling => "sampling",
        }
    }
}

/// Adds up counters. Each is scaled by itself, since a busy CPU may have had less of the hardware
/// than an idle one.
#[derive(Default)]
pub(super) struct Aggregator(BTreeMap<(Place, usize), Sum>);

#[derive(Default)]
struct Sum {
    supported: bool,
    scaled: f64,
    enabled: u64,
    running: u64,
    /// The part of `enabled` from counters that never had the hardware.
    blind: u64,
}

/// What a count reads whose tasks never ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Idle {
    Zero,
    NotCounted,
}

impl Aggregator {
    /// `None` stands for a counter that the machine lacks.
    pub fn add(&mut self, place: Place, event: usize, count: Option<Count>) {
        let sum = self.0.entry((place, event)).or_default();
        let Some(Count { value, enabled, running }) = count else { return };
        sum.supported = true;
        sum.enabled += enabled;
        sum.running += running.min(enabled);
        if running == 0 {
            sum.blind += enabled;
        }
        let waited = 0 < running && running < enabled;
        sum.scaled += value as f64 * if waited { enabled as f64 / running as f64 } else { 1.0 };
    }

    pub fn finish(self, idle: Idle) -> Vec<Reading> {
        let reading = |((place, event), sum): ((Place, usize), Sum)| {
            let enabled = sum.enabled as f64;
            let value = match sum {
                Sum { supported: false, .. } => Value::Unsupported,
                Sum { enabled: 0, scaled, .. } if idle == Idle::Zero => Value::Counted(scaled),
                // A task can wake and count between the kernel's reading of the times and the value.
                Sum { running: 0, scaled, .. } if scaled > 0.0 => Value::Counted(scaled),
                Sum { running: 0, .. } => Value::NotCounted,
                Sum { scaled, blind, .. } => {
                    Value::Counted(scaled * (enabled / (enabled - blind as f64)))
                }
            };
            let coverage = if sum.enabled == 0 { 1.0 } else { sum.running as f64 / enabled };
            Reading {
                event,
                place,
                value,
                running: sum.running,
                coverage,
                last: false,
                basis: None,
            }
        };
        self.0.into_iter().map(reading).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn total(counts: &[[u64; 3]], idle: Idle) -> (Value, f64) {
        let mut aggregator = Aggregator::default();
        aggregator.add(Place::default(), 0, None);
        for &[value, enabled, running] in counts {
            aggregator.add(Place::default(), 0, Some(Count { value, enabled, running }));
        }
        let reading = aggregator.finish(idle).remove(0);
        (reading.value, reading.coverage)
    }

    #[test]
    fn each_counter_is_scaled_by_itself() {
        let counts = [[1000, 100, 50], [10, 100, 100]];
        assert_eq!(total(&counts, Idle::Zero), (Value::Counted(2010.0), 0.75));
    }

    #[test]
    fn a_counter_that_never_had_the_hardware_is_taken_to_be_like_the_rest() {
        assert_eq!(total(&[[7, 100, 100], [0, 100, 0]], Idle::Zero), (Value::Counted(14.0), 0.5));
    }

    #[test]
    fn a_value_that_is_ahead_of_its_times_is_kept() {
        assert_eq!(total(&[[9, 0, 0]], Idle::NotCounted).0, Value::Counted(9.0));
    }

    #[test]
    fn what_was_not_measured_is_not_zero() {
        assert_eq!(total(&[], Idle::Zero).0, Value::Unsupported);
        assert_eq!(total(&[[0, 100, 0]], Idle::Zero), (Value::NotCounted, 0.0));
        assert_eq!(total(&[[0, 0, 0]], Idle::NotCounted).0, Value::NotCounted);
        assert_eq!(total(&[[0, 0, 0]], Idle::Zero).0, Value::Counted(0.0));
    }
}
