//! Catching programs: the kernel's load records say when, and a fetch by id or a copy made inside
//! the kernel says what.

mod copier;
mod feeds;
mod fetch;
mod kallsyms;
mod names;
mod recent;
mod reconcile;
mod sideband;
mod standby;
mod store;
mod timeline;
mod translate;

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

pub use copier::{Copier, Hooks};
pub use feeds::{Feeds, Mode};
pub use fetch::{Failure, read as read_program};
use perfdata::extension::{BpfFunction, BpfLine, BpfLoader, BpfMap, BpfProgram, BpfRecord};
use perfdata::record::{BpfEvent, Ksymbol};
use perfdata::{Record, RecordBuf, SampleId, text};
use rustc_hash::FxHashMap;

use self::standby::Standby;
use self::store::Store;
use self::timeline::{PROGRAM_PREFIX, Symbol, Timeline};
use super::loaders::Loaders;
use super::selection::News;
use super::{Error, attach, notices, sys};
use crate::record::{Sink, now};

/// A program, with its BTF unless that was caught before.
pub struct Caught {
    program: BpfProgram,
    maps: Vec<CaughtMap>,
    btf: Option<Vec<u8>>,
}

pub struct CaughtMap {
    map: BpfMap,
    btf_id: u32,
    /// Of the key and of the value.
    types: [u32; 2],
}

/// Joins the kernel's two arrays about lines.
fn lines(infos: &[[u32; 4]], addresses: &[u64]) -> Vec<BpfLine> {
    let joined = infos.iter().zip(addresses).filter(|&(_, &address)| address != 0);
    joined.map(|(&[a, b, c, d], &address)| BpfLine::from((address, a, b, c, d))).collect()
}

/// What went less than perfectly.
#[derive(Debug, Clone, Default)]
pub struct Shortfalls {
    /// How programs are copied inside the kernel.
    pub hooks: Hooks,
    /// The hook on system calls is attached only when it is needed.
    pub stands_by: bool,
    pub programs: u64,
    pub missed: u64,
    /// Those of the missed that were loaded already, and whose code the kernel hides.
    pub hidden: u64,
    pub overflows: u64,
    pub lost_records: u64,
    pub interpreted: bool,
    pub hardened: bool,
    pub lines_dropped: bool,
    /// Load and unload records may have been lost.
    pub has_gaps: bool,
    pub addresses_hidden: bool,
    /// Not even the names of the programs that were loaded at the start could be read.
    pub older_unnamed: bool,
    /// Why programs could not be fetched by id.
    pub refusal: Option<Error>,
    /// Why a CPU that came online is not watched.
    pub unwatched: Option<Error>,
}

pub struct Catcher {
    clockid: i32,
    feeds: Feeds,
    timeline: Timeline,
    store: Store,
    /// The addresses that each task has registered for the program whose load record comes next,
    /// each with the CPU that it did so on.
    unassigned: FxHashMap<(u32, u32), Vec<(u64, u32)>>,
    /// Everything up to this time has been read.
    read_until: u64,
    /// Records after this time may be missing, and the timeline is yet to be repaired.
    unrepaired: Option<u64>,
    repair: Option<reconcile::Repair>,
    /// The id and the loader's pid of each program since the last `catch_up`.
    loads: Vec<(u32, u32)>,
    loaders: Loaders,
    /// The programs that the target has loaded since the last `hand_over`.
    of_target: Vec<u32>,
    /// `/proc` numbers processes as the records do.
    proc_is_ours: bool,
    shortfalls: Shortfalls,
}

impl Catcher {
    /// Describes what is loaded already, as of time 0.
    /// With `repeats`, a BTF is handed over again if it gets a program after its last has gone.
    pub fn start(
        feeds: Feeds,
        clockid: i32,
        repeats: bool,
        loaders: Loaders,
        records: RecordBuf,
    ) -> Self {
        let mut catcher = Self {
            clockid,
            feeds,
            timeline: Timeline::new(records),
            store: Store::new(repeats),
            unassigned: FxHashMap::default(),
            read_until: 0,
            unrepaired: None,
            repair: None,
            loads: Vec::new(),
            loaders,
            of_target: Vec::new(),
            proc_is_ours: crate::target::proc_is_ours(),
            shortfalls: Shortfalls { hardened: notices::is_hardened(), ..Shortfalls::default() },
        };
        catcher.reconcile(None);
        catcher
    }

    /// Wakes when there is something to catch up with.
    pub fn epoll(&self) -> Arc<OwnedFd> {
        Arc::clone(&self.feeds.epoll)
    }

    /// Handles everything stamped until now. Returns the id and the loader of each new program.
    pub fn catch_up(&mut self) -> Vec<(u32, u32)> {
        self.read(None);
        if let Some(since) = self.unrepaired.take() {
            self.shortfalls.has_gaps = true;
            self.reconcile(Some(since));
        }
        std::mem::take(&mut self.loads)
    }

    /// Watches the CPUs that are `new`, or `online` and not yet watched.
    pub fn follow_cpus(&mut self, new: &[u32], online: Option<&[u32]>) {
        self.feeds.sideband.forget(|cpu| online.is_some_and(|online| !online.contains(&cpu)));
        let unwatched =
            online.into_iter().flatten().filter(|&&cpu| !self.feeds.sideband.watches(cpu));
        let cpus: Vec<u32> = unwatched.chain(new).copied().collect();
        if cpus.is_empty() || self.shortfalls.unwatched.is_some() {
            return;
        }
        for cpu in cpus {
            if let Err(error) = self.feeds.sideband.watch(cpu, self.feeds.epoll.as_fd()) {
                self.shortfalls.unwatched = Some(error);
            }
        }
        // The CPU ran for a moment before its event did.
        if self.reconcile(Some(self.read_until)) {
            self.shortfalls.has_gaps = true;
        }
    }

    /// Records from `gap` are known to be incomplete.
    fn read(&mut self, gap: Option<Range<u64>>) {
        let now = now(self.clockid);
        let reading = self.feeds.sideband.read(now);
        self.take_copies();
        self.unrepaired = self.unrepaired.or(reading.full_since);
        let mut unsure = gap.unwrap_or(now..now);
        if let Some(full_since) = self.unrepaired {
            unsure = unsure.start.min(full_since)..u64::MAX;
        }
        for notification in &reading.notifications {
            let when = notification.at;
            match Record::parse(notification.raw()) {
                Ok(Record::Ksymbol(symbol)) => self.symbol_changed(&symbol, when, &unsure),
                Ok(Record::BpfEvent(event)) if event.unload => {
                    self.timeline.program_event(&event, when);
                    self.store.unloaded(event.id);
                    if let Some(repair) = &mut self.repair {
                        repair.ended_programs.insert(event.id);
                    }
                }
                Ok(Record::BpfEvent(event)) => self.program_loaded(&event, when, &unsure),
                Ok(Record::Lost { count, .. }) => self.shortfalls.lost_records += count,
                _ => {}
            }
        }
        self.read_until = now;
    }

    fn take_copies(&mut self) {
        for caught in self.feeds.copier.iter_mut().flat_map(Copier::take) {
            self.store.save(caught);
        }
    }

    fn symbol_changed(&mut self, symbol: &Ksymbol<'_>, when: SampleId, unsure: &Range<u64>) {
        let Ksymbol { address, len, kind, unregister, name } = *symbol;
        // An interpreted program has the interpreter's address, and no length.
        if len == 0 {
            self.shortfalls.interpreted |= !unregister;
            return;
        }
        if unregister {
            let mut unsure = unsure;
            if let Some(repair) = &mut self.repair {
                repair.ended_addresses.insert(address);
                // A program that was still loaded after the gap has not been replaced in it.
                let outlived = self.timeline.program_at(address).is_some_and(|id| repair.has(id));
                if outlived && self.unrepaired.is_none() {
                    unsure = &(0..0);
                }
            }
            self.shortfalls.has_gaps |= self.timeline.unregister(address, when, unsure);
            return;
        }
        // The kernel gives no name to the program of a user without CAP_BPF.
        let name = if name.is_empty() { b"bpf_prog_unnamed" } else { name };
        let mut symbol = Symbol { address, len, kind, name: name.to_vec(), ..Symbol::default() };
        if name.starts_with(PROGRAM_PREFIX) {
            self.unassigned.entry(task(when)).or_default().push((address, when.cpu));
        } else if kind == Ksymbol::BPF {
            (symbol.len, symbol.guessed) = (len.min(self.room_at(address)), true);
        }
        self.timeline.register(symbol, when, unsure.start);
    }

    /// How long a trampoline can be. Its record always says a page, but since Linux 6.8 it is
    /// packed among programs.
    fn room_at(&self, address: u64) -> u32 {
        const SMALLEST: u32 = 64;
        if self.shortfalls.addresses_hidden || self.shortfalls.older_unnamed {
            // Its neighbours may be programs of which nothing is known.
            return SMALLEST;
        }
        let listed = self.repair.as_ref().and_then(|repair| repair.listed_after(address));
        let next = listed.into_iter().chain(self.timeline.next_after(address)).min();
        next.and_then(|next| (next - address).try_into().ok()).unwrap_or(u32::MAX)
    }

    fn program_loaded(&mut self, event: &BpfEvent, when: SampleId, unsure: &Range<u64>) {
        let id = event.id;
        if !self.store.has(id)
            && let Some(caught) = self.fetch(id)
        {
            self.store.save(caught);
        }
        let mut outline = BpfProgram { id, tag: event.tag, ..BpfProgram::default() };
        for (address, cpu) in self.unassigned.remove(&task(when)).unwrap_or_default() {
            // The other CPU's ring may have dropped the record that this one was waiting for.
            if cpu != when.cpu && unsure.contains(&when.time) {
                continue;
            }
            let Some(symbol) = self.timeline.assign(address, id) else { continue };
            if outline.functions.is_empty() {
                let name = symbol.name.splitn(4, |&byte| byte == b'_').nth(3).unwrap_or_default();
                outline.name = text::from_bytes(name).into_owned();
            }
            let (len, tag) = (symbol.len, event.tag);
            outline.functions.push(BpfFunction { address, len, tag, ..BpfFunction::default() });
        }
        // A program can be listed a moment before its record is written.
        let was_listed = self.timeline.is_loaded(id);
        self.timeline.program_event(event, when);
        // libbpf probes the kernel with programs that never run, for the other sources too.
        if when.pid == std::process::id() && !self.store.has(id) {
            return;
        }
        self.shortfalls.programs += u64::from(!was_listed);
        self.store.expect(outline);
        self.loads.push((id, when.pid));
        if when.pid != std::process::id() {
            self.feeds.standby.iter_mut().for_each(Standby::saw_load);
            if self.loaders.has_load(when) {
                // libbpf probes the kernel first, so this is in time for its real programs.
                self.want_copies();
                self.of_target.push(id);
            }
        }
        let comm = self.proc_is_ours.then(|| attach::comm(when.pid)).flatten().unwrap_or_default();
        let loader = BpfLoader { program: id, pid: when.pid, comm, inferred: false };
        self.store.output.push(BpfRecord::Loader(loader));
    }

    /// Has the kernel copy the next programs, if it does not already.
    pub fn want_copies(&mut self) {
        self.feeds.standby.iter_mut().for_each(Standby::attach);
    }

    fn fetch(&mut self, id: u32) -> Option<Caught> {
        if !sys::may_open_by_id() {
            return None;
        }
        match fetch::program(id, |btf| self.store.needs_btf(btf)) {
            Ok(caught) => return Some(caught),
            Err(Failure::Gone) => {}
            Err(Failure::Hidden) => self.shortfalls.addresses_hidden = true,
            Err(Failure::Refused(error)) => self.shortfalls.refusal = Some(error.into()),
        }
        None
    }

    /// Moves the kernel's records to `sink`, and returns what describes their programs.
    pub fn hand_over(&mut self, sink: &mut Sink) -> News {
        self.feeds.standby.iter_mut().for_each(Standby::detach_if_idle);
        sink.records.append(self.timeline.records.as_bytes());
        self.timeline.records.clear();
        News {
            records: self.store.take(),
            events: std::mem::take(&mut self.timeline.events),
            of_target: std::mem::take(&mut self.of_target),
        }
    }

    pub fn shortfalls(&self) -> Shortfalls {
        Shortfalls {
            hooks: self.feeds.copier.as_ref().map(|copier| copier.hooks).unwrap_or_default(),
            stands_by: self.feeds.standby.is_some(),
            missed: self.store.missed,
            lines_dropped: self.store.lines_dropped,
            overflows: self.feeds.copier.as_ref().map_or(0, Copier::overflows),
            ..self.shortfalls.clone()
        }
    }
}

/// Every task outside our pid namespace has the id 0, so the CPU has to tell those apart.
fn task(when: SampleId) -> (u32, u32) {
    (when.tid, if when.tid == 0 { when.cpu } else { 0 })
}
