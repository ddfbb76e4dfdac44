//! The figures that are derived from counts, under perf's names.

use perfdata::Attr;
use perfdata::attr::{flag, kind};

const CYCLES: u64 = 0;
/// In a cache event's config.
const MISSES: u64 = 1 << 16;
/// Above this, a generic event's config names the kind of core.
const EVENT_BITS: u64 = 0xffff_ffff;
const LEVELS: u64 = flag::EXCLUDE_USER
    | flag::EXCLUDE_KERNEL
    | flag::EXCLUDE_HV
    | flag::EXCLUDE_IDLE
    | flag::EXCLUDE_HOST
    | flag::EXCLUDE_GUEST;

/// An event, the event to divide it by, and how to show the result.
const RATIOS: [(u32, u64, u64, Style, &str); 10] = [
    (kind::HARDWARE, 1, CYCLES, Style::Ratio, "insn per cycle"),
    (kind::HARDWARE, 3, 2, Style::Percent, "of all cache refs"),
    (kind::HARDWARE, 5, 4, Style::Percent, "of all branches"),
    (kind::HARDWARE, 7, CYCLES, Style::Percent, "frontend cycles idle"),
    (kind::HARDWARE, 8, CYCLES, Style::Percent, "backend cycles idle"),
    (kind::CACHE, MISSES, 0, Style::Percent, "of all L1-dcache accesses"),
    (kind::CACHE, MISSES | 1, 1, Style::Percent, "of all L1-icache accesses"),
    (kind::CACHE, MISSES | 2, 2, Style::Percent, "of all LL-cache accesses"),
    (kind::CACHE, MISSES | 3, 3, Style::Percent, "of all dTLB cache accesses"),
    (kind::CACHE, MISSES | 4, 4, Style::Percent, "of all iTLB cache accesses"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Metric {
    pub value: f64,
    pub unit: &'static str,
    pub style: Style,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Fine,
    Ratio,
    Percent,
}

impl Metric {
    pub fn digits(&self) -> String {
        format!("{:.*}", if self.style == Style::Fine { 3 } else { 2 }, self.value)
    }
}

pub fn of_event(attr: &Attr, count: f64, others: &[(Attr, f64)], elapsed: f64) -> Option<Metric> {
    if attr.is_clock() {
        return Some(Metric { value: count / elapsed, unit: "CPUs utilized", style: Style::Fine });
    }
    let event = (attr.kind, attr.config & EVENT_BITS);
    if let Some(&(.., base, style, unit)) = RATIOS.iter().find(|ratio| (ratio.0, ratio.1) == event)
    {
        let wanted = (attr.kind, attr.config & !EVENT_BITS | base, attr.flags & LEVELS);
        let (_, base) = others
            .iter()
            .find(|(other, _)| (other.kind, other.config, other.flags & LEVELS) == wanted)?;
        let factor = if style == Style::Percent { 100.0 } else { 1.0 };
        return Some(Metric { value: factor * count / base, unit, style });
    }
    let &(_, clock) = others.iter().find(|(other, _)| other.is_clock())?;
    Some(match event {
        (kind::HARDWARE, CYCLES) => {
            Metric { value: count / clock, unit: "GHz", style: Style::Fine }
        }
        _ => rate(count, clock),
    })
}

pub fn rate(count: f64, nanoseconds: f64) -> Metric {
    let value = count * 1e9 / nanoseconds;
    let units = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];
    let (size, unit) = units.into_iter().find(|&(size, _)| value > size).unwrap_or((1.0, "/sec"));
    Metric { value: value / size, unit, style: Style::Fine }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_count_is_divided_by_its_own_kind() {
        let names = "task-clock,cs,cycles,instructions,instructions:u,branches,branch-misses,\
                     LLC-loads,LLC-load-misses";
        let counts = [2e9, 5e3, 6e9, 9e9, 8e9, 4e8, 1e7, 50.0, 5.0];
        let attrs = capture::event::parse(names).unwrap().into_iter().map(|spec| spec.attr);
        let all: Vec<(Attr, f64)> = attrs.zip(counts).collect();
        let shown = |(attr, count): &(Attr, f64)| match of_event(attr, *count, &all, 4e9) {
            Some(metric) => format!("{} {}", metric.digits(), metric.unit),
            None => String::new(),
        };
        let expected = [
            "0.500 CPUs utilized",
            "2.500 K/sec",
            "3.000 GHz",
            "1.50 insn per cycle",
            "",
            "200.000 M/sec",
            "2.50 of all branches",
            "25.000 /sec",
            "10.00 of all LL-cache accesses",
        ];
        assert_eq!(all.iter().map(shown).collect::<Vec<_>>(), expected);
    }
}
