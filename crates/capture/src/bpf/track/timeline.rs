//! Which code is at which address now. Each change becomes a record, and no two symbols that the
//! records describe ever overlap.

use std::collections::BTreeMap;
use std::ops::Range;

use perfdata::record::{BpfEvent, Ksymbol};
use perfdata::{RecordBuf, SampleId};
use rustc_hash::FxHashMap;

pub const PROGRAM_PREFIX: &[u8] = b"bpf_prog_";

#[derive(Debug, Clone, Default)]
pub struct Symbol {
    pub address: u64,
    pub len: u32,
    pub kind: u16,
    pub name: Vec<u8>,
    /// `len` may be too long.
    pub guessed: bool,
    /// The id of the program that it is part of, or 0.
    pub program: u32,
}

impl Symbol {
    fn end(&self) -> u64 {
        self.address.saturating_add(self.len.into())
    }

    fn record(&self, unregister: bool) -> Ksymbol<'_> {
        let Self { address, len, kind, .. } = *self;
        Ksymbol { address, len, kind, unregister, name: &self.name }
    }
}

pub struct Timeline {
    pub records: RecordBuf,
    /// The loads and unloads among `records`.
    pub events: Vec<(BpfEvent, SampleId)>,
    /// Each with the time it came.
    symbols: BTreeMap<u64, (Symbol, u64)>,
    /// The tag and the load time of each program.
    programs: FxHashMap<u32, ([u8; 8], u64)>,
}

/// Says that the kernel, and no task, did something at this time.
pub fn at(time: u64) -> SampleId {
    SampleId { pid: u32::MAX, tid: u32::MAX, time, cpu: 0 }
}

impl Timeline {
    pub fn new(records: RecordBuf) -> Self {
        Self {
            records,
            events: Vec::new(),
            symbols: BTreeMap::new(),
            programs: FxHashMap::default(),
        }
    }

    /// What was at the address must have gone unseen, at `unsure_since` at the earliest.
    pub fn register(&mut self, symbol: Symbol, when: SampleId, unsure_since: u64) {
        while let Some(address) = self.overlapping(&symbol) {
            let Some((old, since)) = self.symbols.remove(&address) else { break };
            if old.guessed && old.address < symbol.address {
                self.records.ksymbol(&old.record(true), when);
                let shorter = Symbol { len: (symbol.address - old.address) as u32, ..old };
                self.add(shorter, when);
            } else {
                self.records.ksymbol(&old.record(true), at(unsure_since.max(since).min(when.time)));
            }
        }
        self.add(symbol, when);
    }

    /// Registers what `/proc/kallsyms` lists, in so far as nothing better is known of its place.
    pub fn register_guess(&mut self, mut symbol: Symbol, time: u64) {
        if let Some((&next, _)) = self.symbols.range(symbol.address..symbol.end()).next() {
            symbol.len = (next - symbol.address) as u32;
        }
        if symbol.len > 0 && self.overlapping(&symbol).is_none() {
            self.add(symbol, at(time));
        }
    }

    fn add(&mut self, symbol: Symbol, when: SampleId) {
        self.records.ksymbol(&symbol.record(false), when);
        self.symbols.insert(symbol.address, (symbol, when.time));
    }

    fn overlapping(&self, new: &Symbol) -> Option<u64> {
        let (&address, (old, _)) = self.symbols.range(..new.end()).next_back()?;
        (old.end() > new.address).then_some(address)
    }

    /// Code that was there while records were `unsure` may have been replaced unseen, so it ends
    /// when they became so. Returns whether that cut its life short.
    pub fn unregister(&mut self, address: u64, when: SampleId, unsure: &Range<u64>) -> bool {
        let Some((known, since)) = self.symbols.remove(&address) else { return false };
        let time =
            if since < unsure.end { unsure.start.max(since).min(when.time) } else { when.time };
        self.records.ksymbol(&known.record(true), SampleId { time, ..when });
        time < when.time
    }

    pub fn program_at(&self, address: u64) -> Option<u32> {
        self.symbols.get(&address).map(|(symbol, _)| symbol.program)
    }

    /// Where the next code after this address starts.
    pub fn next_after(&self, address: u64) -> Option<u64> {
        self.symbols.range(address.saturating_add(1)..).next().map(|(&start, _)| start)
    }

    /// Marks the symbol at this address as part of a program.
    pub fn assign(&mut self, address: u64, program: u32) -> Option<&Symbol> {
        let (symbol, _) = self.symbols.get_mut(&address)?;
        symbol.program = program;
        Some(symbol)
    }

    pub fn is_loaded(&self, id: u32) -> bool {
        self.programs.contains_key(&id)
    }

    pub fn program_event(&mut self, event: &BpfEvent, when: SampleId) {
        self.records.bpf_event(event, when);
        self.events.push((*event, when));
        if event.unload {
            self.programs.remove(&event.id);
        } else {
            self.programs.insert(event.id, (event.tag, when.time));
        }
    }

    /// Ends what came before `checked` and was not there then, as of `unsure_since`. Returns how
    /// many symbols that was, and which programs.
    pub fn end_missing(
        &mut self,
        (unsure_since, checked): (u64, u64),
        symbol_exists: impl Fn(&Symbol) -> bool,
        program_exists: impl Fn(u32) -> bool,
    ) -> (usize, Vec<u32>) {
        let (before, records, mut ended) = (self.symbols.len(), &mut self.records, Vec::new());
        self.symbols.retain(|_, (symbol, since)| {
            let stays = *since >= checked || symbol_exists(symbol);
            if !stays {
                records.ksymbol(&symbol.record(true), at(unsure_since.max(*since)));
            }
            stays
        });
        self.programs.retain(|&id, &mut (tag, since)| {
            let stays = since >= checked || program_exists(id);
            if !stays {
                let (event, when) =
                    (BpfEvent { unload: true, id, tag }, at(unsure_since.max(since)));
                records.bpf_event(&event, when);
                self.events.push((event, when));
                ended.push(id);
            }
            stays
        });
        (before - self.symbols.len(), ended)
    }
}
