//! The samples on each source line of a recording's BPF programs, with those in its helpers.

use std::collections::{BTreeMap, BTreeSet};

use symbols::bpf::COMPILER_GENERATED;

use super::align::align;
use super::side::Line;
use crate::counts::LineCounts;
use crate::programs::{self, MapAccess};
use crate::{Profile, Recording, Total};

#[derive(Debug, Clone)]
pub struct LineCost {
    pub line: Line,
    pub cost: Total,
    /// The map operation that costs the line most.
    pub map: Option<MapAccess>,
    /// In a recording of exact counts, if it ran.
    pub counts: Option<Box<LineCounts>>,
}

#[derive(Debug, Clone, Default)]
pub struct ProgramLines {
    /// In the source's order, with those that have no samples.
    pub lines: Vec<LineCost>,
    /// Also of code that has no line.
    pub total: Total,
}

impl ProgramLines {
    pub fn new(recording: &Recording, profile: &Profile) -> Self {
        let mut costs = BTreeMap::<Line, (Total, BTreeMap<MapAccess, u64>, _)>::new();
        let (mut total, mut sampled) = (Total::default(), BTreeSet::new());
        for row in &profile.rows {
            let stack = profile.stack(row.stack);
            let Some(depth) = programs::innermost(recording, stack) else { continue };
            total.add(row.samples, row.period);
            sampled.extend(recording.location(stack[depth]).module.program());
            let frame = &recording.frames(stack[depth])[0];
            let Some(line) = Line::new(frame.file.as_deref(), frame.line, frame.text.clone())
            else {
                continue;
            };
            let (cost, maps, counts) = costs.entry(line).or_default();
            LineCounts::add(counts, recording, stack[depth]);
            cost.add(row.samples, row.period);
            if let Some(map) = programs::map_access(recording, stack) {
                *maps.entry(map).or_default() += row.samples;
            }
        }
        let bpf = &recording.names.bpf;
        for (id, program) in sampled.into_iter().filter_map(|id| Some((id, bpf.program(id)?))) {
            for source in
                program.lines.iter().filter_map(|it| bpf.source(id, it.address).into_iter().next())
            {
                if let Some(line) = Line::new(source.file.as_deref(), source.line, source.text) {
                    costs.entry(line).or_default();
                }
            }
        }
        let lines = costs.into_iter().map(|(line, (cost, maps, counts))| LineCost {
            counts,
            line,
            cost,
            map: maps.into_iter().max_by_key(|it| it.1).map(|it| it.0),
        });
        Self { lines: lines.collect(), total }
    }

    /// Those with samples, the costliest first.
    pub fn hottest(&self) -> Vec<&LineCost> {
        let mut lines: Vec<_> = self.lines.iter().filter(|it| it.cost.samples > 0).collect();
        lines.sort_by_key(|it| std::cmp::Reverse(it.cost.period));
        lines
    }

    /// A line's part of the time, from 0 to 1, and the variance that sampling gives that.
    pub fn share(&self, line: &LineCost) -> (f64, f64) {
        let share = line.cost.percent_of(self.total) / 100.0;
        (share, share * (1.0 - share) / self.total.samples.max(1) as f64)
    }

    /// Each line with what it became in `new`. Programs and functions may have been renamed.
    pub fn pairs<'a>(&'a self, new: &'a Self) -> Vec<[Option<&'a LineCost>; 2]> {
        // If a side lacks lines, all the other's would look new.
        if self.lines.is_empty() || new.lines.is_empty() {
            return Vec::new();
        }
        let name = |LineCost { line, .. }: &LineCost| match line.text.as_deref() {
            None | Some("" | COMPILER_GENERATED) => format!("{}:{}", line.file, line.number),
            Some(text) => text.to_owned(),
        };
        let names = [self, new].map(|side| side.lines.iter().map(name).collect::<Vec<_>>());
        let names = names.each_ref().map(|it| it.iter().map(String::as_str).collect::<Vec<_>>());
        let mut unpaired: Vec<_> = new.lines.iter().map(Some).collect();
        let partners = self.lines.iter().zip(align(&names[0], &names[1]));
        let mut pairs: Vec<_> = partners
            .map(|(old, new)| [Some(old), new.and_then(|new| unpaired[new].take())])
            .collect();
        pairs.extend(unpaired.into_iter().flatten().map(|new| [None, Some(new)]));
        pairs
    }
}
