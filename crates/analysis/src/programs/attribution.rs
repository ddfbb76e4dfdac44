//! Which program a sample counts for, and which map it was working on.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use perfdata::extension::{BpfMap, BpfProgram};
use rustc_hash::FxHashMap;
use symbols::bpf::{CallSites, MapRef, MapUse};
use symbols::disassemble::Architecture;

use super::names::map_name;
use crate::{CodeKind, Context, LocationId, Recording, UNKNOWN};

/// An operation on a map. Copies of a program have maps of their own, so it has no id.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MapAccess {
    /// `NAME[]` for a map inside the map NAME. [`UNKNOWN`] where the code can reach several maps.
    pub name: Arc<str>,
    /// Such as `hash` or `lpm_trie`.
    pub kind: Option<&'static str>,
    pub operation: Arc<str>,
}

impl fmt::Display for MapAccess {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Some(kind) => write!(out, "{} ({kind}) {}", self.name, self.operation),
            None => write!(out, "{} {}", self.name, self.operation),
        }
    }
}

/// The index of the BPF frame that a stack's time counts for: the leaf, or the caller of the
/// helper that the leaf is in. A program is not charged for what interrupted it.
pub fn innermost(recording: &Recording, stack: &[LocationId]) -> Option<usize> {
    let is_bpf = |&id: &LocationId| recording.location(id).module.kind == CodeKind::Bpf;
    let depth = stack.iter().position(is_bpf)?;
    let interrupted =
        matches!(Context::of(recording, &stack[..depth]), Context::Irq | Context::Softirq);
    (!interrupted).then_some(depth)
}

/// The map operation that a stack is in, if any.
pub fn map_access(recording: &Recording, stack: &[LocationId]) -> Option<MapAccess> {
    let depth = innermost(recording, stack)?;
    let location = recording.location(stack[depth]);
    let (id, address) = (location.module.program()?, location.instruction());
    let sites = call_sites(recording, id)?;
    match access_at(recording, &sites, address) {
        None if depth == 0 => {
            Some(describe(recording, &sites, sites.inlined_map(address)?.1, None))
        }
        called => called,
    }
}

/// The places at which one program uses maps.
#[derive(Default)]
pub(crate) struct MapSites {
    calls: CallSites,
    /// By the id of a map of maps: the kind of map that the source says it holds.
    inner_kinds: FxHashMap<u32, &'static str>,
}

impl Deref for MapSites {
    type Target = CallSites;

    fn deref(&self) -> &CallSites {
        &self.calls
    }
}

/// What the call instruction at `address` does with a map.
pub(crate) fn access_at(
    recording: &Recording,
    sites: &MapSites,
    address: u64,
) -> Option<MapAccess> {
    let callee = kernel_function(recording, sites.target(address)?);
    let found = sites.called_map(address, callee.as_deref())?;
    Some(describe(recording, sites, &found, callee.as_deref()))
}

impl MapAccess {
    /// The operation that the verifier inlined, if its code starts at `address`.
    pub(crate) fn inlined_at(
        recording: &Recording,
        sites: &MapSites,
        address: u64,
    ) -> Option<Self> {
        let (start, inlined) = sites.inlined_map(address)?;
        (start == address).then(|| describe(recording, sites, inlined, None))
    }
}

fn describe(
    recording: &Recording,
    sites: &MapSites,
    found: &MapUse,
    callee: Option<&str>,
) -> MapAccess {
    let operation = found.operation.as_str().into();
    // An inner map stands for many already, so a fallback beside it is named in the same row.
    if found.maps.len() != 1 && !found.maps.iter().any(|map| map.is_inner) {
        return MapAccess { name: UNKNOWN.into(), kind: None, operation };
    }
    let kind_of = |map: &MapRef| match map.is_inner {
        true => callee.and_then(kind_served_by).or(sites.inner_kinds.get(&map.id).copied()),
        false => recording.about.programs.maps.get(&map.id).map(BpfMap::kind_name),
    };
    let kind = found.maps.iter().map(kind_of).reduce(|a, b| a.filter(|_| a == b)).flatten();
    let name_of = |map: &MapRef| (!map.is_inner, map_name(recording, map.id));
    let names: BTreeSet<_> = found.maps.iter().map(name_of).collect();
    let names =
        names.iter().map(|(is_whole, name)| format!("{name}{}", if *is_whole { "" } else { "[]" }));
    MapAccess { name: names.collect::<Vec<_>>().join(" or ").into(), kind, operation }
}

/// The kind of map that a kernel function is for, if it is for only one.
fn kind_served_by(function: &str) -> Option<&'static str> {
    const KINDS: &[(&str, &str)] = &[
        ("htab_lru_percpu_map_", "lru_percpu_hash"),
        ("htab_lru_map_update_", "lru_hash"),
        ("htab_lru_map_lookup_", "lru_hash"),
        ("htab_percpu_map_", "percpu_hash"),
        ("htab_map_update_", "hash"),
        ("htab_map_lookup_", "hash"),
        ("percpu_array_map_", "percpu_array"),
        ("array_map_lookup_", "array"),
        ("trie_", "lpm_trie"),
        ("queue_map_", "queue"),
        ("bloom_map_", "bloom_filter"),
        ("bpf_ringbuf_", "ringbuf"),
    ];
    KINDS.iter().find(|(start, _)| function.starts_with(start)).map(|(_, kind)| *kind)
}

pub(crate) fn call_sites(recording: &Recording, id: u32) -> Option<Arc<MapSites>> {
    let (program, architecture) = (recording.names.bpf.program(id)?, architecture(recording)?);
    Some(
        recording.about.programs.derived(Some(id), || find_sites(recording, program, architecture)),
    )
}

fn find_sites(recording: &Recording, program: &BpfProgram, architecture: Architecture) -> MapSites {
    let maps = program.map_ids.iter().filter_map(|id| recording.about.programs.maps.get(id));
    let outer: Vec<&BpfMap> = maps.filter(|map| map.kind_name().ends_with("_of_maps")).collect();
    let outer_ids: Vec<u32> = outer.iter().map(|map| map.id).collect();
    let calls = CallSites::find(program, &outer_ids, architecture);
    let inner_kind = |map: &BpfMap| {
        let declared =
            recording.names.bpf.declared_maps(program.id).iter().find(|it| it.name == map.name);
        let kind = declared.map(|it| it.inner_kind).filter(|&kind| kind != 0)?;
        Some((map.id, BpfMap { kind, ..BpfMap::default() }.kind_name()))
    };
    let inner_kinds = outer.into_iter().filter_map(inner_kind).collect();
    MapSites { calls, inner_kinds }
}

/// The name of the kernel function that starts at `address`.
pub(crate) fn kernel_function(recording: &Recording, address: u64) -> Option<Arc<str>> {
    let kernel = recording.names.symbolizer.kernel_image();
    let symbol = recording.names.symbolizer.symbol(kernel, address)?;
    (symbol.start == address).then_some(symbol.name)
}

/// `None` if the recording is of a machine whose code perfbee cannot decode.
pub(crate) fn architecture(recording: &Recording) -> Option<Architecture> {
    Architecture::from_name(recording.about.header.features.arch.as_deref()?)
}
