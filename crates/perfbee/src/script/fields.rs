//! `-F`: which fields to print for each event.

use analysis::Event;
use anyhow::{Result, bail};
use perfdata::attr::{field, kind};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Fields(u16);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Comm,
    Pid,
    Tid,
    Cpu,
    Time,
    Period,
    Event,
    Trace,
    Addr,
    Weight,
    Cgroup,
    Ip,
    Sym,
    Symoff,
    Dso,
    Srcline,
}

/// Each field's name, the part of a sample that it needs, and the flag of `record` that adds it.
const FIELDS: [(Field, &str, u64, &str); 16] = [
    (Field::Comm, "comm", 0, ""),
    (Field::Pid, "pid", field::TID, ""),
    (Field::Tid, "tid", field::TID, ""),
    (Field::Cpu, "cpu", field::CPU, "; record with --sample-cpu or -a"),
    (Field::Time, "time", field::TIME, ""),
    (Field::Period, "period", 0, ""),
    (Field::Event, "event", 0, ""),
    (Field::Trace, "trace", 0, ""),
    (Field::Addr, "addr", field::ADDR, ""),
    (Field::Weight, "weight", field::WEIGHT | field::WEIGHT_STRUCT, ""),
    (Field::Cgroup, "cgroup", field::CGROUP, "; record with --all-cgroups"),
    (Field::Ip, "ip", 0, ""),
    (Field::Sym, "sym", 0, ""),
    (Field::Symoff, "symoff", 0, ""),
    (Field::Dso, "dso", 0, ""),
    (Field::Srcline, "srcline", 0, ""),
];

impl Fields {
    fn of(fields: &[Field]) -> Self {
        Self(fields.iter().fold(0, |bits, &field| bits | 1 << field as u32))
    }

    #[inline]
    pub fn has(self, field: Field) -> bool {
        self.0 >> field as u32 & 1 != 0
    }

    /// Those that a frame's line is made of.
    #[inline]
    pub fn of_frames(self) -> Self {
        use Field::{Dso, Ip, Srcline, Sym, Symoff};
        Self(self.0 & Self::of(&[Ip, Sym, Symoff, Dso, Srcline]).0)
    }

    /// Whether anything is printed of the sampled address and its callers.
    #[inline]
    pub fn has_frames(self) -> bool {
        self.0 & Self::of(&[Field::Ip, Field::Sym, Field::Dso, Field::Srcline]).0 != 0
    }
}

/// What the user asked for.
#[derive(Default, Clone)]
pub struct Choice {
    exactly: Option<Fields>,
    added: Fields,
    removed: Fields,
}

impl Choice {
    pub fn parse(lists: &[String]) -> Result<Self> {
        let mut choice = Self::default();
        for list in lists {
            // As in perf, a later plain list replaces an earlier one.
            let mut exactly = None;
            for word in list.split(',') {
                let name = word.trim_start_matches(['+', '-']);
                let Some(&(field, ..)) = FIELDS.iter().find(|known| known.1 == name) else {
                    let known = FIELDS.map(|known| known.1).join(", ");
                    bail!("-F has no field `{name}`; choose from {known}");
                };
                let set = match word.as_bytes()[0] {
                    b'+' => &mut choice.added,
                    b'-' => &mut choice.removed,
                    _ => exactly.get_or_insert(Fields::default()),
                };
                set.0 |= Fields::of(&[field]).0;
            }
            choice.exactly = exactly.or(choice.exactly);
        }
        Ok(choice)
    }

    fn asked(&self) -> Fields {
        Fields(self.exactly.unwrap_or_default().0 | self.added.0)
    }

    /// Refuses a field that was asked for and that no event has.
    pub fn check(&self, events: &[Event]) -> Result<()> {
        for (field, name, needs, advice) in FIELDS {
            if self.asked().has(field)
                && needs != 0
                && !events.iter().any(|event| event.attr.samples(needs))
            {
                bail!("-F {name}: the samples of this recording do not have that field{advice}");
            }
        }
        Ok(())
    }

    pub fn for_event(&self, event: &Event) -> Fields {
        use Field::*;
        let mut fields = self.exactly.unwrap_or_else(|| {
            let place = Fields::of(&[Ip, Sym, Symoff, Dso]).0;
            let rest = match event.attr.kind {
                kind::TRACEPOINT if event.attr.samples(field::CALLCHAIN) => {
                    Fields::of(&[Trace]).0 | place
                }
                kind::TRACEPOINT => Fields::of(&[Trace]).0,
                _ => Fields::of(&[Period]).0 | place,
            };
            Fields(Fields::of(&[Comm, Tid, Cpu, Time, Event]).0 | rest)
        });
        fields.0 = (fields.0 | self.added.0) & !self.removed.0;
        // As in perf, `-F -ip` takes the default's frames away whole.
        if !fields.has(Ip) {
            fields.0 &= self.asked().0 | !Fields::of(&[Sym, Symoff, Dso]).0;
        }
        for (field, _, needs, _) in FIELDS {
            if needs != 0 && !event.attr.samples(needs) {
                fields.0 &= !Fields::of(&[field]).0;
            }
        }
        fields
    }
}
