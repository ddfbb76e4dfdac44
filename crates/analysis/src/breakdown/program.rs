//! The cost of a BPF program's functions, and of the maps that it works on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::function::{Function, Functions};
use crate::programs::{self, MapAccess};
use crate::{Cost, LocationId, Selected};

/// Each part has its cost, and the location where most of that is.
pub struct ProgramParts {
    pub functions: Vec<(Function, Cost, LocationId)>,
    pub maps: Vec<(MapAccess, Cost, LocationId)>,
}

type Sites = FxHashMap<LocationId, Cost>;

/// Of all the programs with this name.
pub fn program_parts(selected: &Selected, name: &str) -> ProgramParts {
    let (recording, mut functions) = (selected.recording, Functions::new(selected.policy));
    let (mut by_function, mut by_map) = (BTreeMap::<_, Sites>::new(), BTreeMap::<_, Sites>::new());
    for (row, stack) in selected.rows() {
        let Some(depth) = programs::innermost(recording, stack) else { continue };
        let (at, cost) = (stack[depth], Cost::at_depth(row, depth));
        let id = functions.charged(recording, at);
        if *functions[id].owner != *name {
            continue;
        }
        *by_function.entry(functions[id].clone()).or_default().entry(at).or_default() += cost;
        if let Some(map) = programs::map_access(recording, stack) {
            *by_map.entry(map).or_default().entry(at).or_default() += cost;
        }
    }
    ProgramParts { functions: ranked(selected, by_function), maps: ranked(selected, by_map) }
}

fn ranked<Part>(
    selected: &Selected,
    parts: BTreeMap<Part, Sites>,
) -> Vec<(Part, Cost, LocationId)> {
    let heat = |(at, cost): &(&LocationId, &Cost)| {
        (cost.total().period, selected.recording.location(**at).offset)
    };
    let sum = |(part, sites): (Part, Sites)| {
        Some((part, sites.values().copied().sum::<Cost>(), *sites.iter().max_by_key(heat)?.0))
    };
    let mut parts: Vec<_> = parts.into_iter().filter_map(sum).collect();
    parts.sort_by_key(|(_, cost, _)| Reverse(cost.total().period));
    parts
}
