//! One side's costs, under names that outlast an edit: no tags, ids or addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use symbols::bpf::COMPILER_GENERATED;

use super::stripped::Binaries;
use super::{Cost, Costs, Run};
use crate::{CodeKind, Frame, LocationId, Recording, UNKNOWN, programs};

/// A function.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    /// `[bpf]` for any BPF program.
    pub dso: Arc<str>,
    pub program: Option<Arc<str>>,
    pub symbol: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    /// Without its folders, which differ between checkouts.
    pub file: String,
    pub number: u32,
    /// Only BPF programs carry it.
    pub text: Option<Arc<str>>,
}

impl Line {
    fn new(file: Option<&str>, number: Option<u32>, text: Option<Arc<str>>) -> Option<Self> {
        let (file, number) = (file?.rsplit('/').next()?.to_owned(), number?);
        // The description of line 0 names its neighbours, which move.
        let text =
            text.map(|text| if number == 0 { COMPILER_GENERATED } else { text.trim() }.into());
        Some(Self { file, number, text })
    }
}

#[derive(Default)]
pub(super) struct FunctionTally {
    pub own: Costs,
    /// For BPF, every line of the function, sampled or not.
    pub lines: BTreeMap<Line, Costs>,
    pub build_ids: BTreeSet<Option<Vec<u8>>>,
    first_line: Option<Line>,
}

impl FunctionTally {
    pub fn texts(&self) -> Vec<&str> {
        self.lines.keys().map(|line| line.text.as_deref().unwrap_or_default()).collect()
    }

    /// Where a line is, in terms that stay the same when the whole function moves in its file.
    pub fn place<'a>(&self, line: &'a Line) -> (&'a str, Option<i64>) {
        let first = self.first_line.as_ref().filter(|first| first.file == line.file);
        let distance = i64::from(line.number) - first.map_or(0, |first| first.number.into());
        (&line.file, (line.number != 0).then_some(distance))
    }
}

/// A function has its own cost. A BPF program and a BPF line also have that of the kernel
/// functions that they call, since a line is often slow in a helper.
#[derive(Default)]
pub(super) struct Tally {
    pub total: Costs,
    pub programs: BTreeMap<Arc<str>, Costs>,
    pub functions: BTreeMap<Owner, FunctionTally>,
}

impl Tally {
    pub fn new(runs: &[Run], rebuilt: &Binaries) -> Self {
        let mut tally = Self::default();
        runs.iter().enumerate().for_each(|(index, run)| tally.add(index, run, rebuilt));
        tally
    }

    fn add(&mut self, index: usize, run: &Run, rebuilt: &Binaries) {
        let (rows, recording, profile) = (run.costs(), &run.recording(), &run.profile);
        let mut by_leaf: FxHashMap<LocationId, Cost> = FxHashMap::default();
        let mut by_line: FxHashMap<LocationId, Cost> = FxHashMap::default();
        for (row, cost) in rows {
            self.total.add(index, cost);
            if cost.weighted == 0.0 {
                continue;
            }
            let stack = profile.stack(row.stack);
            *by_leaf.entry(stack[0]).or_default() += cost;
            *by_line
                .entry(stack[programs::innermost(recording, stack).unwrap_or(0)])
                .or_default() += cost;
        }
        for (location, cost) in by_leaf {
            self.functions
                .entry(owner(recording, location, rebuilt))
                .or_default()
                .own
                .add(index, cost);
        }
        let mut listed = FxHashSet::default();
        for (location, cost) in by_line {
            let function = recording.function(location);
            let owner = owner(recording, location, rebuilt);
            if let Some(program) = &owner.program {
                self.programs.entry(program.clone()).or_default().add(index, cost);
            }
            let entry = self.functions.entry(owner).or_default();
            let start = recording.symbol(location).map(|symbol| symbol.start);
            if listed.insert((Arc::as_ptr(&function.module), start)) {
                describe(recording, &function, start, entry);
            }
            let frame = &recording.frames(location)[0];
            if let Some(line) = Line::new(frame.file.as_deref(), frame.line, frame.text.clone()) {
                entry.lines.entry(line).or_default().add(index, cost);
            }
        }
    }
}

fn owner(recording: &Recording, location: LocationId, rebuilt: &Binaries) -> Owner {
    let function = recording.function(location);
    let has_moved = function.stripped && rebuilt.contains(&function.module.name);
    let symbol = if has_moved { UNKNOWN } else { function.plain_name() }.to_owned();
    if function.module.kind != CodeKind::Bpf {
        return Owner { dso: function.module.name.clone(), program: None, symbol };
    }
    Owner { dso: "[bpf]".into(), program: Some(programs::name_at(recording, location)), symbol }
}

/// Adds what is needed to find the function's lines in another version of it.
fn describe(
    recording: &Recording,
    function: &Frame,
    start: Option<u64>,
    tally: &mut FunctionTally,
) {
    let module = &function.module;
    if let (Some(id), Some(code)) = (module.program(), &module.function) {
        let lines = recording.names.bpf.program(id).into_iter().flat_map(|program| &program.lines);
        let is_inside = |address: &u64| address.wrapping_sub(code.address) < code.len.into();
        let addresses: Vec<_> = lines.map(|line| line.address).filter(is_inside).collect();
        for address in addresses {
            let source =
                recording.names.bpf.source(id, address).into_iter().next().unwrap_or_default();
            if let Some(line) = Line::new(source.file.as_deref(), source.line, source.text) {
                tally.lines.entry(line).or_default();
            }
        }
    } else if let (Some(image), Some(start)) = (module.image, start) {
        let source = recording.names.symbolizer.source(image, start).pop().unwrap_or_default();
        tally.first_line = Line::new(source.file.as_deref(), source.line, None);
        tally.build_ids.insert(recording.names.symbolizer.build_id(image));
    }
}
