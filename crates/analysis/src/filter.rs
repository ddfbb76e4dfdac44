//! Choosing samples, as perf's `--comms`, `--dsos`, `--symbols` and `--time` do.

use std::ops::RangeInclusive;

use crate::location::slot;
use crate::{Error, Recording, Sample, Thread};

/// An empty list lets everything pass. Binaries and symbols are those of the sampled address.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub comms: Vec<String>,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub cpus: Vec<u32>,
    pub dsos: Vec<String>,
    pub symbols: Vec<String>,
    pub times: TimeRanges,
    /// The verdict on each location so far.
    pub verdicts: Vec<Option<bool>>,
}

impl Filter {
    /// Whether it lets everything pass.
    pub fn is_empty(&self) -> bool {
        [&self.comms, &self.dsos, &self.symbols].iter().all(|names| names.is_empty())
            && [&self.pids, &self.tids, &self.cpus].iter().all(|ids| ids.is_empty())
            && self.times.0.is_empty()
    }

    /// Whether it is in the chosen time and on a chosen CPU. Shares are of all such samples.
    #[inline]
    pub fn covers(&self, sample: &Sample<'_>) -> bool {
        self.times.contains(sample.time)
            && (self.cpus.is_empty() || self.cpus.contains(&sample.cpu))
    }

    #[inline]
    pub fn has_thread(&self, thread: &Thread) -> bool {
        let among = |ids: &[u32], id| ids.is_empty() || ids.contains(&id);
        listed(&self.comms, &[&thread.comm])
            && among(&self.pids, thread.pid)
            && among(&self.tids, thread.tid)
    }

    /// Whether its thread, binary and symbol are among those chosen.
    #[inline]
    pub fn matches(&mut self, recording: &mut Recording, sample: &Sample<'_>) -> bool {
        if !self.has_thread(recording.thread(sample.thread)) {
            return false;
        }
        if self.dsos.is_empty() && self.symbols.is_empty() {
            return true;
        }
        *slot(&mut self.verdicts, sample.leaf.index()).get_or_insert_with(|| {
            let frame = recording.function(sample.leaf);
            listed(&self.dsos, &[&frame.module.name, &frame.module.path])
                && listed(&self.symbols, &[frame.name(), frame.plain_name()])
        })
    }
}

#[inline]
fn listed(list: &[String], names: &[&str]) -> bool {
    list.is_empty() || list.iter().any(|listed| names.contains(&listed.as_str()))
}

/// Spans of the recording's clock, in nanoseconds. With none, all time is chosen.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimeRanges(pub Vec<RangeInclusive<u64>>);

impl TimeRanges {
    /// Takes `START,STOP` in seconds, with either left out and several apart by spaces; or shares
    /// of the sampled `span` apart by commas: `10%-25%`, or `10%/2` for the second tenth.
    pub fn parse(text: &str, span: Option<(u64, u64)>) -> Result<Self, Error> {
        let ranges: Option<Vec<_>> = if text.contains('%') {
            let advice = "--time with % needs the times of the first and last sample, which this recording lacks; give seconds";
            let span = span.ok_or_else(|| Error::Options(advice.into()))?;
            text.split(',').map(|part| share_range(part, span)).collect()
        } else {
            text.split_whitespace().map(second_range).collect()
        };
        ranges.filter(|ranges| ranges.iter().all(|range| !range.is_empty())).map(Self).ok_or_else(
            || {
                Error::Options(format!(
                    "--time {text} is not a span of time; write START,STOP in seconds, or 10%-25%"
                ))
            },
        )
    }

    #[inline]
    pub fn contains(&self, time: u64) -> bool {
        self.0.is_empty() || self.0.iter().any(|range| range.contains(&time))
    }
}

fn second_range(text: &str) -> Option<RangeInclusive<u64>> {
    let nanoseconds = |text: &str, default| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        match text {
            "" => Some(default),
            _ if fraction.len() > 9 => None,
            _ => format!("{whole}{fraction:0<9}").parse().ok(),
        }
    };
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    Some(nanoseconds(start, 0)?..=nanoseconds(stop, u64::MAX)?)
}

fn share_range(text: &str, (first, last): (u64, u64)) -> Option<RangeInclusive<u64>> {
    let percent = |text: &str| text.strip_suffix('%')?.parse::<f64>().ok();
    let (from, to) = if let Some((from, to)) = text.split_once('-') {
        (percent(from)?, percent(to)?)
    } else {
        let (size, slice) = text.split_once('/').unwrap_or((text, "1"));
        let (size, slice) = (percent(size)?, f64::from(slice.parse::<u32>().ok()?));
        (size * (slice - 1.0), size * slice)
    };
    let at = |percent: f64| {
        first.saturating_add((last.saturating_sub(first) as f64 * percent / 100.0) as u64)
    };
    // Slices that touch share no sample.
    let stop = if to == 100.0 { last } else { at(to).saturating_sub(1) };
    (from >= 0.0 && to <= 100.0).then(|| at(from)..=stop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_seconds_and_shares() {
        let parse = |text| TimeRanges::parse(text, Some((1000, 2000))).map(|ranges| ranges.0).ok();
        assert_eq!(
            parse("1.5,2 3,"),
            Some(vec![1_500_000_000..=2_000_000_000, 3_000_000_000..=u64::MAX])
        );
        assert_eq!(parse("10%/2,90%-100%"), Some(vec![1100..=1199, 1900..=2000]));
        for bad in ["2,1", "soon", "10%/11", "10%/0", "1.0000000001,"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
