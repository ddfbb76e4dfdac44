//! The BPF programs that were loaded, and other code that the kernel had made.

use std::collections::BTreeMap;

use perfdata::extension::{BpfProgram, BpfRecord, BpfStats};
use perfdata::{Extension, Record, RecordBuf};
use rustc_hash::{FxHashMap, FxHashSet};

use super::owned::OwnedRecord;

/// A map is described once, and may pass from one program to the next. Past this many, the older
/// half of those that no program uses is forgotten.
const MOST_IDLE_MAPS: usize = 1 << 15;

#[derive(Default)]
struct Program {
    load: Option<OwnedRecord>,
    saved: Option<Box<BpfProgram>>,
    /// Its loader and its attachments.
    details: Vec<BpfRecord>,
    runs: Option<BpfStats>,
}

#[derive(Default)]
pub struct Code {
    /// By address.
    symbols: FxHashMap<u64, OwnedRecord>,
    programs: BTreeMap<u32, Program>,
    btfs: BTreeMap<u32, BpfRecord>,
    maps: BTreeMap<u32, BpfRecord>,
    maps_in_use: usize,
    /// The program in each slot of a tail-call table, and the record that says so.
    slots: BTreeMap<(u32, u32), (u32, BpfRecord)>,
    trace_events: Vec<BpfRecord>,
}

impl Code {
    pub fn describe(&mut self, record: BpfRecord) {
        match record {
            BpfRecord::Program(saved) => {
                let id = saved.id;
                self.programs.entry(id).or_default().saved = Some(saved);
            }
            BpfRecord::Btf(ref btf) => drop(self.btfs.insert(btf.id, record)),
            BpfRecord::Map(ref map) => {
                self.maps.insert(map.id, record);
                self.forget_idle_maps();
            }
            BpfRecord::Loader(ref loader) => {
                self.programs.entry(loader.program).or_default().details.push(record);
            }
            BpfRecord::Attachment(ref attachment) => {
                if let Some(program) = self.programs.get_mut(&attachment.program) {
                    program.details.push(record);
                }
            }
            BpfRecord::TailCall(call) if call.program == 0 => {
                self.slots.remove(&(call.map, call.slot));
            }
            BpfRecord::TailCall(call) => {
                self.slots.insert((call.map, call.slot), (call.program, record));
            }
            BpfRecord::Stats(all) => {
                for runs in all {
                    if let Some(program) = self.programs.get_mut(&runs.program) {
                        program.runs = Some(runs);
                    }
                }
            }
            BpfRecord::TraceEvent(_) => self.trace_events.push(record),
            BpfRecord::Totals(_) => {}
        }
    }

    pub fn apply(&mut self, kept: OwnedRecord) {
        match Record::parse(kept.raw()) {
            Ok(Record::Ksymbol(symbol)) if symbol.unregister => {
                self.symbols.remove(&symbol.address);
            }
            Ok(Record::Ksymbol(symbol)) => drop(self.symbols.insert(symbol.address, kept)),
            Ok(Record::BpfEvent(event)) if event.unload => self.unload(event.id),
            Ok(Record::BpfEvent(event)) => {
                self.programs.entry(event.id).or_default().load = Some(kept);
            }
            _ => {}
        }
    }

    fn unload(&mut self, id: u32) {
        self.slots.retain(|_, (program, _)| *program != id);
        let Some(gone) = self.programs.remove(&id).and_then(|gone| gone.saved) else { return };
        // A live source sends the BTF again with the next program that uses it.
        if !self.saved().any(|program| program.btf_id == gone.btf_id) {
            self.btfs.remove(&gone.btf_id);
        }
    }

    fn saved(&self) -> impl Iterator<Item = &BpfProgram> {
        self.programs.values().filter_map(|program| program.saved.as_deref())
    }

    fn forget_idle_maps(&mut self) {
        if self.maps.len() <= self.maps_in_use + MOST_IDLE_MAPS {
            return;
        }
        let used: FxHashSet<u32> = self.saved().flat_map(|saved| &saved.map_ids).copied().collect();
        let excess = self.maps.len().saturating_sub(used.len() + MOST_IDLE_MAPS / 2);
        self.maps.extract_if(.., |id, _| !used.contains(id)).take(excess).for_each(drop);
        self.maps_in_use = used.len();
    }

    /// The last count of each program's runs.
    pub fn runs(&self) -> FxHashMap<u32, BpfStats> {
        self.programs.iter().filter_map(|(&id, program)| Some((id, program.runs?))).collect()
    }

    pub fn write(&self, out: &mut RecordBuf) {
        let programs = self.programs.values();
        let described = (self.btfs.values().chain(self.maps.values()).cloned())
            .chain(self.saved().map(|saved| BpfRecord::Program(Box::new(saved.clone()))))
            .chain(programs.clone().flat_map(|program| &program.details).cloned())
            .chain(self.slots.values().map(|(_, record)| record.clone()))
            .chain(self.trace_events.iter().cloned())
            .chain([BpfRecord::Stats(self.runs().into_values().collect())]);
        for record in described {
            if !matches!(&record, BpfRecord::Stats(all) if all.is_empty()) {
                out.extension(&Extension::Bpf(record));
            }
        }
        // A reader gives each program the symbols that came just before its load.
        let loads = programs.filter_map(|program| program.load.as_ref());
        let mut records: Vec<_> = self.symbols.values().chain(loads).collect();
        records.sort_by_key(|kept| kept.order);
        records.iter().for_each(|kept| out.raw(kept.raw()));
    }
}
