//! One side's costs, under names that outlast an edit: no tags, ids or addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use symbols::bpf::COMPILER_GENERATED;

use super::rebuilt::Binaries;
use super::{Cost, Costs, Run};
use crate::function::{FramePolicy, Function};
use crate::{Frame, LocationId, Recording, UNKNOWN, programs};

/// What is left of a [`Function`] in another build.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FunctionName {
    /// `[bpf]` for any BPF program.
    pub dso: Arc<str>,
    pub program: Option<Arc<str>>,
    pub symbol: String,
    pub inlined: bool,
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
    pub(super) fn new(
        file: Option<&str>,
        number: Option<u32>,
        text: Option<Arc<str>>,
    ) -> Option<Self> {
        let (file, number) = (file?.rsplit('/').next()?.to_owned(), number?);
        // The description of line 0 names its neighbours, which move.
        let text =
            text.map(|text| if number == 0 { COMPILER_GENERATED } else { text.trim() }.into());
        Some(Self { file, number, text })
    }
}

#[derive(Default)]
pub(super) struct FunctionCosts {
    pub own: Costs,
    /// For BPF, every line, sampled or not. A real function has those that were inlined into it.
    pub lines: BTreeMap<Line, Costs>,
    pub build_ids: BTreeSet<Option<Vec<u8>>>,
    first_line: Option<Line>,
}

impl FunctionCosts {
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
pub(super) struct Side {
    pub total: Costs,
    pub programs: BTreeMap<Arc<str>, Costs>,
    pub functions: BTreeMap<FunctionName, FunctionCosts>,
}

impl Side {
    pub fn new(runs: &[Run], policy: FramePolicy, rebuilt: &Binaries) -> Self {
        let mut side = Self::default();
        runs.iter().enumerate().for_each(|(index, run)| side.add(index, run, policy, rebuilt));
        side
    }

    fn add(&mut self, index: usize, run: &Run, policy: FramePolicy, rebuilt: &Binaries) {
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
            let frame = policy.charged(recording, location, false);
            self.functions
                .entry(name(recording, location, &frame, rebuilt))
                .or_default()
                .own
                .add(index, cost);
        }
        let mut listed = FxHashSet::default();
        for (location, cost) in by_line {
            let function = recording.function(location);
            let name = name(recording, location, &function, rebuilt);
            if let Some(program) = &name.program {
                self.programs.entry(program.clone()).or_default().add(index, cost);
            }
            let entry = self.functions.entry(name).or_default();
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

fn name(recording: &Recording, at: LocationId, frame: &Frame, rebuilt: &Binaries) -> FunctionName {
    let function = Function::of(recording, at, frame);
    let has_moved = frame.stripped && rebuilt.contains(&function.owner);
    FunctionName {
        dso: function.dso().cloned().unwrap_or_else(|| "[bpf]".into()),
        program: function.dso().is_none().then(|| function.owner.clone()),
        symbol: if has_moved { UNKNOWN } else { function.name() }.to_owned(),
        inlined: function.inlined,
    }
}

/// `wanted`, unless only some of the recordings know what was inlined into a program. Its cost
/// would then seem to have moved between its functions.
pub(super) fn common_policy(sides: &[Vec<Run>; 2], wanted: FramePolicy) -> FramePolicy {
    let mut has_inlining = BTreeMap::new();
    for recording in sides.iter().flatten().map(Run::recording) {
        let bpf = &recording.names.bpf;
        let mut own = BTreeMap::<Arc<str>, bool>::new();
        for id in recording.ids.programs().collect::<BTreeSet<_>>() {
            let mut lines = bpf.program(id).into_iter().flat_map(|program| &program.lines);
            *own.entry(programs::name(&recording, id)).or_default() |=
                lines.any(|line| bpf.source(id, line.address).len() > 1);
        }
        if own.into_iter().any(|(name, has)| *has_inlining.entry(name).or_insert(has) != has) {
            return FramePolicy::Real;
        }
    }
    wanted
}

/// Adds what is needed to find the function's lines in another version of it.
fn describe(
    recording: &Recording,
    function: &Frame,
    start: Option<u64>,
    costs: &mut FunctionCosts,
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
                costs.lines.entry(line).or_default();
            }
        }
    } else if let Some(source) = start.and_then(|start| module.source_function(start)) {
        costs.first_line = Line::new(Some(&module.path), Some(source.first_line), None);
    } else if let (Some(image), Some(start)) = (module.image, start) {
        let source = recording.names.symbolizer.source(image, start).pop().unwrap_or_default();
        costs.first_line = Line::new(source.file.as_deref(), source.line, None);
        costs.build_ids.insert(recording.names.symbolizer.build_id(image));
    }
}
