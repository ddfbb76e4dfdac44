//! Which program a sample counts for, and which map it was working on.

use std::fmt;
use std::sync::Arc;

use symbols::bpf::{CallSites, MapUse};
use symbols::disassemble::Architecture;

use crate::{CodeKind, Context, LocationId, Recording, UNKNOWN};

/// An operation on a map. Copies of a program have maps of their own, so it has no id.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MapAccess {
    /// [`UNKNOWN`] where the code can reach several maps.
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
pub fn innermost(recording: &mut Recording, stack: &[LocationId]) -> Option<usize> {
    let is_bpf = |&id: &LocationId| recording.location(id).module.kind == CodeKind::Bpf;
    let depth = stack.iter().position(is_bpf)?;
    let interrupted =
        matches!(Context::of(recording, &stack[..depth]), Context::Irq | Context::Softirq);
    (!interrupted).then_some(depth)
}

/// A program's whole name, which its copies share.
pub fn name(recording: &mut Recording, id: u32) -> Arc<str> {
    recording.bpf.name(id).unwrap_or_else(|| match recording.bpf.program(id) {
        Some(program) => format!("bpf_prog_{:016x}", u64::from_be_bytes(program.tag)).into(),
        None => UNKNOWN.into(),
    })
}

/// The name of the program at a location in BPF code. Of a program that was not saved, only the
/// function is known.
pub fn name_at(recording: &mut Recording, location: LocationId) -> Arc<str> {
    match recording.location(location).module.program() {
        Some(id) if recording.bpf.program(id).is_some() => name(recording, id),
        _ => recording.function(location).plain_name().into(),
    }
}

/// The map operation that a stack is in, if any.
pub fn map_access(recording: &mut Recording, stack: &[LocationId]) -> Option<MapAccess> {
    let depth = innermost(recording, stack)?;
    let location = recording.location(stack[depth]);
    let (id, address) = (location.module.program()?, location.instruction());
    let sites = call_sites(recording, id)?;
    match access_at(recording, &sites, address) {
        None if depth == 0 => Some(describe(recording, sites.inlined_map(address)?.1)),
        called => called,
    }
}

/// What the call instruction at `address` does with a map.
pub(crate) fn access_at(
    recording: &mut Recording,
    sites: &CallSites,
    address: u64,
) -> Option<MapAccess> {
    let callee = kernel_function(recording, sites.target(address)?);
    Some(describe(recording, &sites.called_map(address, callee.as_deref())?))
}

impl MapAccess {
    /// The operation that the verifier inlined, if its code starts at `address`.
    pub(crate) fn inlined_at(
        recording: &Recording,
        sites: &CallSites,
        address: u64,
    ) -> Option<Self> {
        let (start, inlined) = sites.inlined_map(address)?;
        (start == address).then(|| describe(recording, inlined))
    }
}

fn describe(recording: &Recording, found: &MapUse) -> MapAccess {
    let known = found.map.and_then(|id| recording.programs.maps.get(&id));
    MapAccess {
        name: found.map.map_or_else(|| UNKNOWN.into(), |id| recording.programs.map_name(id)),
        kind: known.map(|map| map.kind_name()),
        operation: found.operation.as_str().into(),
    }
}

pub(crate) fn call_sites(recording: &mut Recording, id: u32) -> Option<Arc<CallSites>> {
    let (program, architecture) = (recording.bpf.program(id)?, architecture(recording)?);
    let sites = recording.programs.call_sites.entry(id);
    Some(sites.or_insert_with(|| Arc::new(CallSites::find(program, architecture))).clone())
}

/// The name of the kernel function that starts at `address`.
pub(crate) fn kernel_function(recording: &mut Recording, address: u64) -> Option<Arc<str>> {
    let kernel = recording.symbolizer.kernel_image();
    let symbol = recording.symbolizer.symbol(kernel, address)?;
    (symbol.start == address).then_some(symbol.name)
}

/// `None` if the recording is of a machine whose code perfbee cannot decode.
pub(crate) fn architecture(recording: &Recording) -> Option<Architecture> {
    Architecture::from_name(recording.header.features.arch.as_deref()?)
}
