//! Single samples with their times, which a profile keeps for the views that follow a timeline.

use super::Row;
use crate::{Sample, StackGap};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub time: u64,
    /// For a wait. Else it is `time`.
    pub began: u64,
    pub row: Row,
    pub gap: Option<StackGap>,
}

impl Moment {
    /// For a filter, which gets its stack apart from it.
    pub fn sample(&self, leaf: crate::LocationId) -> Sample<'static> {
        let Self { time, gap, row: Row { event, thread, cpu, cgroup, period, .. }, .. } = *self;
        let (event, stack, raw) = (event.into(), &[][..], &[][..]);
        let (number, ip, weight, addr, wait) = (0, 0, 0, 0, None);
        Sample {
            number,
            event,
            time,
            thread,
            cpu,
            cgroup,
            period,
            ip,
            leaf,
            stack,
            gap,
            wait,
            weight,
            addr,
            raw,
        }
    }
}

/// A part of a row, with when it was spent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Charge {
    pub row: Row,
    /// For a wait.
    pub start: Option<u64>,
    pub time: u64,
}
