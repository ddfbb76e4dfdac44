//! Which programs can lead to which.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::call_sites;
use super::names::{map_name, name};
use crate::Recording;

/// A program that another can lead to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TailCall {
    pub table: Arc<str>,
    pub slot: u32,
    pub program: Arc<str>,
}

/// What was seen in the slots that these programs can make tail calls through.
pub fn tail_calls(recording: &Recording, ids: &[u32]) -> BTreeSet<TailCall> {
    let slots: BTreeSet<_> = ids.iter().flat_map(|&id| slots(recording, id)).collect();
    let describe = |(table, slot, target)| TailCall {
        table: map_name(recording, table),
        slot,
        program: name(recording, target),
    };
    slots.into_iter().map(describe).collect()
}

/// These programs, and all that a chain of tail calls from them can reach.
pub(crate) fn reachable(recording: &Recording, ids: &[u32]) -> FxHashSet<u32> {
    let mut reached: FxHashSet<u32> = ids.iter().copied().collect();
    let mut unvisited = ids.to_vec();
    while let Some(id) = unvisited.pop() {
        let targets = slots(recording, id).into_iter().map(|(.., target)| target);
        unvisited.extend(targets.filter(|&target| reached.insert(target)));
    }
    reached
}

/// Where a program is run from: its own attachments, and those of the programs that lead to it.
pub fn entry_points(recording: &Recording, id: u32) -> Option<BTreeSet<String>> {
    #[derive(Default)]
    struct EntryPoints(FxHashMap<u32, BTreeSet<String>>);

    let programs = &recording.about.programs;
    let find = || {
        let mut all = EntryPoints::default();
        for (&entry, life) in programs.lives.iter().filter(|it| !it.1.attachments.is_empty()) {
            for target in reachable(recording, &[entry]) {
                let places = life.attachments.iter().map(ToString::to_string);
                all.0.entry(target).or_default().extend(places);
            }
        }
        all
    };
    programs.derived(None, find).0.get(&id).cloned()
}

/// Each table, slot and program that a program can jump to. It may hold other tables, only to
/// fill them.
fn slots(recording: &Recording, id: u32) -> Vec<(u32, u32, u32)> {
    let Some(program) = recording.names.bpf.program(id) else { return Vec::new() };
    let slots_of = |&table: &u32| {
        let slots = recording.about.programs.tables.get(&table).into_iter().flatten();
        slots.map(move |&(slot, target)| (table, slot, target))
    };
    let mut held: Vec<_> = program.map_ids.iter().flat_map(slots_of).collect();
    if let Some(constants) = &program.tail_call_slots {
        held.retain(|(_, slot, _)| constants.contains(slot));
    }
    if !held.is_empty()
        && !program.translated.is_empty()
        && let Some(sites) = call_sites(recording, id)
    {
        held.retain(|&(table, slot, _)| sites.can_tail_call(table, slot));
    }
    held
}
