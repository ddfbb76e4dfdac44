//! Exact counts by source file: of each line, function and branch, with those that never ran.

use std::collections::BTreeMap;
use std::sync::Arc;

use perfdata::extension::BpfProgram;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::counts::{Branch, Counted};
use crate::function::Function;
use crate::{Error, Profile, Recording};

#[derive(Debug, Default)]
pub struct File {
    pub lines: BTreeMap<u32, u64>,
    /// By name: its first line, and how often it was entered. Inlined ones are not known.
    pub functions: BTreeMap<Arc<str>, (u32, u64)>,
    /// By line, by the function that they were compiled in, and in the order of its code.
    pub branches: BTreeMap<(u32, Arc<str>, usize), Branch>,
}

pub type Files = BTreeMap<Arc<str>, File>;

/// Sums all copies of all programs, but for those that ran and that a filter leaves out.
pub fn gather(recording: &Recording, profile: &Profile) -> Result<Files, Error> {
    let leaves = profile.rows.iter().filter_map(|row| profile.stack(row.stack).first());
    let chosen: FxHashSet<u32> =
        leaves.filter_map(|&at| recording.location(at).module.program()).collect();
    let mut programs: Vec<_> = recording.names.bpf.programs().collect();
    programs.retain(|program| program.counts.is_some());
    if programs.is_empty() {
        let text = "the recording has no counted BPF program; make one with `perfbee record \
                    --bpf-count` or `perfbee bench --count`";
        return Err(Error::Options(text.into()));
    }
    programs.sort_by_key(|program| program.id);
    let mut files = Files::new();
    for program in programs {
        let Some(entry) = Counted::of(program, 0) else { continue };
        if entry.executed == 0 || chosen.contains(&program.id) {
            (0..program.functions.len()).for_each(|it| add(&mut files, recording, program, it));
        }
    }
    if files.is_empty() {
        let text = "the counted programs have no source lines; compile them with `clang -g`";
        return Err(Error::Options(text.into()));
    }
    Ok(files)
}

fn add(files: &mut Files, recording: &Recording, program: &BpfProgram, function: usize) {
    let bpf = &recording.names.bpf;
    let name = bpf.function_name(program.id, function);
    let name =
        name.unwrap_or_else(|| Function::in_program(recording, program.id, function).label());
    let start = program.functions[function].instruction;
    let end = program.functions.get(function + 1).map_or(u32::MAX, |next| next.instruction);
    let mut branches_in = FxHashMap::<(Arc<str>, u32), usize>::default();
    let mut places = Vec::new();
    let mut entered = Counted::of(program, start as usize).map_or(0, |it| it.executed);
    for (at, counted) in (start..end).map_while(|at| Some((at, Counted::of(program, at as usize)?)))
    {
        if counted.instruction.jump_target(at as usize) == Some(start as usize) {
            entered =
                entered.saturating_sub(counted.branch.map_or(counted.executed, |it| it.taken));
        }
        let Some(frame) = bpf.source(program.id, program.address_of(at)).into_iter().next() else {
            continue;
        };
        let (Some(path), Some(line @ 1..)) = (frame.file, frame.line) else { continue };
        let file = files.entry(path.clone()).or_default();
        let hits = file.lines.entry(line).or_default();
        *hits = hits.saturating_add(counted.line_hits);
        if let Some(branch) = counted.branch {
            let number = branches_in.entry((path.clone(), line)).or_default();
            *file.branches.entry((line, name.clone(), *number)).or_default() += branch;
            *number += 1;
        }
        places.push((path, line, frame.text));
    }
    // Its first instructions may be those of an inlined function, and its last line is its own.
    let is_heading = |text: &str| {
        let word = |it: char| it.is_alphanumeric() || it == '_';
        text.split(|it| !word(it)).any(|it| it == &*name)
    };
    let heading = places.iter().find(|(.., text)| text.as_deref().is_some_and(is_heading));
    if let Some((path, line, _)) = heading.or(places.last())
        && let Some(file) = files.get_mut(path)
    {
        let (_, calls) = file.functions.entry(name.clone()).or_insert((*line, 0));
        *calls = calls.saturating_add(entered);
    }
}
