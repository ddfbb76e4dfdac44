//! Bringing the timeline in line with what is loaded: at the start, and after records were lost.

use std::collections::BTreeSet;

use libbpf_rs::libbpf_sys as raw;
use perfdata::extension::BpfProgram;
use perfdata::record::{BpfEvent, Ksymbol};
use rustc_hash::FxHashSet;

use super::Tracker;
use super::info::ProgramInfo;
use super::timeline::{PROGRAM_PREFIX, Symbol, at};
use crate::sys::bpf::{self, Object};
use crate::sys::clock::now;
use crate::sys::kallsyms::{self, Listed};
use crate::sys::programs::Program;

/// The kinds of program that can have a trampoline without a tracing link.
const WITH_OWN_TRAMPOLINE: [u32; 2] = [raw::BPF_PROG_TYPE_STRUCT_OPS, raw::BPF_PROG_TYPE_LSM];

/// A program that no load record has announced, and the symbols that the kernel made for it.
struct Found {
    event: BpfEvent,
    symbols: Vec<Symbol>,
    kind: u32,
    /// What stands in for it if the kernel hides its code.
    outline: Option<BpfProgram>,
}

impl Tracker {
    /// `gap` is the time from which records may be missing, and `None` at the start. Code that has
    /// gone is ended as of then and code that has come begins now, so that samples in between have
    /// no name and not a wrong one. Returns whether anything was amiss.
    pub(super) fn reconcile(&mut self, gap: Option<u64>) -> bool {
        let checked = now(self.clockid);
        let ids = self.list_ids();
        let mut found = Vec::new();
        for &id in ids.iter().flatten() {
            if !self.timeline.is_loaded(id) {
                found.extend(match self.fetch(id) {
                    Some(info) => Some(self.describe(info)),
                    None => self.coverage.addresses_hidden.then(|| describe_hidden(id)).flatten(),
                });
            }
        }
        // Reading it takes longer than all the rest.
        let needs_list = gap.is_some()
            || ids.is_none()
            || self.inputs.older_trampolines
            || found.iter().any(|program| WITH_OWN_TRAMPOLINE.contains(&program.kind));
        let listed = needs_list.then(kallsyms::bpf_symbols).flatten();
        self.coverage.older_unnamed |= listed.is_none() && ids.is_none();

        let functions =
            found.iter().flat_map(|program| &program.symbols).map(|symbol| symbol.address);
        let starts =
            functions.chain(listed.iter().flatten().map(|symbol| symbol.address)).collect();
        let programs = ids.clone().unwrap_or_default();
        self.repair = Some(Repair { starts, programs, ..Repair::default() });
        self.read(gap.map(|since| since..checked));
        let repair = self.repair.take().unwrap_or_default();
        self.unassigned.retain(|_, _| gap.is_none());

        let (time, mut changed) = (gap.map_or(0, |_| self.read_until), false);
        if let Some(gap) = gap {
            let exists = |id| ids.as_ref().map(|ids| ids.binary_search(&id).is_ok());
            let symbol_exists = |symbol: &Symbol| match symbol.program {
                _ if symbol.kind != Ksymbol::BPF => true,
                0 => is_listed(symbol, listed.as_deref()),
                id => exists(id).unwrap_or_else(|| is_listed(symbol, listed.as_deref())),
            };
            let (symbols, programs) =
                self.timeline
                    .end_missing((gap, checked), symbol_exists, |id| exists(id) != Some(false));
            programs.iter().for_each(|&id| self.store.unloaded(id));
            changed = symbols > 0 || !programs.is_empty();
        }
        for Found { event, symbols, outline, .. } in found {
            if !self.timeline.is_loaded(event.id) && !repair.ended_programs.contains(&event.id) {
                for symbol in symbols {
                    self.timeline.register(symbol, at(time), gap.unwrap_or(0));
                }
                self.timeline.program_event(&event, at(time));
                self.coverage.programs += 1;
                if let Some(outline) = outline.filter(|outline| !self.store.has(outline.id)) {
                    self.coverage.hidden += 1;
                    self.store.expect(outline);
                }
                changed = true;
            }
        }
        let unknown = |symbol: &Listed| {
            !repair.ended_addresses.contains(&symbol.address)
                && (ids.is_none() || !symbol.name.starts_with(PROGRAM_PREFIX))
        };
        for Listed { address, len, name } in listed.into_iter().flatten().filter(unknown) {
            let symbol =
                Symbol { address, len, kind: Ksymbol::BPF, name, guessed: true, program: 0 };
            self.timeline.register_guess(symbol, time);
        }
        changed
    }

    /// `None` if they cannot be listed.
    fn list_ids(&mut self) -> Option<Vec<u32>> {
        if !bpf::may_open_by_id() {
            return None;
        }
        Object::Program.ids().map_err(|error| self.coverage.refusal = Some(error.into())).ok()
    }

    fn describe(&mut self, info: ProgramInfo) -> Found {
        let BpfProgram { id, tag, kind, .. } = info.program;
        let functions = info.program.functions.clone();
        self.coverage.interpreted |= functions.iter().any(|function| function.len == 0);
        let names = self.store.save(info);
        let compiled = functions.iter().zip(names).filter(|(function, _)| function.len > 0);
        let symbols = compiled.map(|(function, name)| {
            let (tag, separator) =
                (u64::from_be_bytes(function.tag), if name.is_empty() { "" } else { "_" });
            Symbol {
                address: function.address,
                len: function.len,
                kind: Ksymbol::BPF,
                name: format!("bpf_prog_{tag:016x}{separator}{name}").into_bytes(),
                guessed: false,
                program: id,
            }
        });
        Found {
            event: BpfEvent { unload: false, id, tag },
            symbols: symbols.collect(),
            kind,
            outline: None,
        }
    }
}

/// A name is enough for its statistics and its attachments.
fn describe_hidden(id: u32) -> Option<Found> {
    let loaded = Program::by_id(id).and_then(|program| program.describe()).ok()?;
    let (name, kind, tag) = (loaded.name, loaded.kind, loaded.tag);
    let outline = Some(BpfProgram { id, kind, name, tag, ..BpfProgram::default() });
    Some(Found { event: BpfEvent { unload: false, id, tag }, symbols: Vec::new(), kind, outline })
}

/// Kept while the records that came during the reading of the kernel's lists are handled.
#[derive(Default)]
pub struct Repair {
    pub ended_programs: FxHashSet<u32>,
    pub ended_addresses: FxHashSet<u64>,
    /// Of the code in those lists, which the timeline may not have yet.
    starts: BTreeSet<u64>,
    /// Those in the lists, in ascending order.
    programs: Vec<u32>,
}

impl Repair {
    pub fn has(&self, program: u32) -> bool {
        self.programs.binary_search(&program).is_ok()
    }

    pub fn listed_after(&self, address: u64) -> Option<u64> {
        self.starts.range(address.saturating_add(1)..).next().copied()
    }
}

fn is_listed(symbol: &Symbol, listed: Option<&[Listed]>) -> bool {
    let listed = listed.unwrap_or_default();
    let index = listed.binary_search_by_key(&symbol.address, |other| other.address);
    index.is_ok_and(|index| listed[index].name == symbol.name)
}
