//! Which programs can lead to which.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{call_sites, name};
use crate::Recording;

/// A program that another can lead to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TailCall {
    pub table: Arc<str>,
    pub slot: u32,
    pub program: Arc<str>,
}

/// What was seen in the tables that these programs make tail calls through.
pub fn tail_calls(recording: &mut Recording, ids: &[u32]) -> BTreeSet<TailCall> {
    let mut calls = BTreeSet::new();
    for map in ids.iter().flat_map(|&id| tables(recording, id)).collect::<BTreeSet<_>>() {
        let table = recording.programs.map_name(map);
        for (slot, target) in recording.programs.tables[&map].clone() {
            calls.insert(TailCall { table: table.clone(), slot, program: name(recording, target) });
        }
    }
    calls
}

/// These programs, and all that a chain of tail calls from them can reach.
pub(crate) fn reachable(recording: &mut Recording, ids: &[u32]) -> FxHashSet<u32> {
    let mut reached: FxHashSet<u32> = ids.iter().copied().collect();
    let (mut unvisited, mut seen) = (ids.to_vec(), FxHashSet::default());
    while let Some(id) = unvisited.pop() {
        for map in tables(recording, id).into_iter().filter(|&map| seen.insert(map)) {
            let targets = recording.programs.tables[&map].iter().map(|&(_, target)| target);
            unvisited.extend(targets.filter(|&target| reached.insert(target)));
        }
    }
    reached
}

/// Where a program is run from: its own attachments, and those of the programs that lead to it.
pub fn entry_points(recording: &mut Recording, id: u32) -> Option<&BTreeSet<String>> {
    if recording.programs.entry_points.is_none() {
        let mut all = FxHashMap::<u32, BTreeSet<String>>::default();
        let lives = recording.programs.lives.iter();
        let attached = lives.filter(|(_, life)| !life.attachments.is_empty());
        for entry in attached.map(|(&id, _)| id).collect::<Vec<_>>() {
            for target in reachable(recording, &[entry]) {
                let places = recording.programs.attachments(entry).map(ToString::to_string);
                all.entry(target).or_default().extend(places);
            }
        }
        recording.programs.entry_points = Some(all);
    }
    recording.programs.entry_points.as_ref()?.get(&id)
}

/// The tables that a program calls through. It may hold others, only to fill them.
fn tables(recording: &mut Recording, id: u32) -> Vec<u32> {
    let Some(program) = recording.bpf.program(id) else { return Vec::new() };
    let is_table = |map: &u32| recording.programs.tables.contains_key(map);
    let mut held: Vec<u32> = program.map_ids.iter().copied().filter(is_table).collect();
    if !held.is_empty()
        && !program.translated.is_empty()
        && let Some(sites) = call_sites(recording, id)
    {
        held.retain(|&map| sites.tail_call_tables.iter().any(|it| it.is_none_or(|it| it == map)));
    }
    held
}
