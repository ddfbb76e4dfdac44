//! Everything about a recording other than its samples, as far as it has been replayed.

use std::sync::Arc;

use perfdata::extension::{MachineRecord, Notice, Session};
use perfdata::{Event, Extension, Header, ReadSummary};
use rustc_hash::{FxHashMap, FxHashSet};
use symbols::Symbolizer;
use symbols::bpf::BpfImages;

use crate::location::Locations;
use crate::losses::Losses;
use crate::programs::Programs;
use crate::symbol_cache::SymbolCache;
use crate::waits::Waits;
use crate::{Error, Frame, Location, LocationId, Options, programs, waits};

/// Stored notices that are kept. A recording has a handful; a damaged one could have millions.
const MOST_NOTICES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub(crate) u32);

impl ThreadId {
    /// Ids count up from 0, so a vector can hold something for each.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A thread under one name. It gets a new id when it is renamed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
    /// The same under each of its names, and different for a later thread with the same tid.
    pub life: u64,
}

/// What the ids in a profile stand for, set aside so that a live view can go on showing it.
#[derive(Default)]
pub struct History {
    threads: Vec<Thread>,
    locations: Locations,
    symbol_cache: SymbolCache,
    frame_cache: Vec<Option<Arc<[Frame]>>>,
}

impl History {
    pub(crate) fn programs(&self) -> impl Iterator<Item = u32> {
        self.locations.ids().filter_map(|id| self.locations.get(id).module.program())
    }
}

pub struct Recording {
    pub header: Arc<Header>,
    /// `None` if perf recorded it.
    pub session: Option<Session>,
    /// When sampling began and ended, if perfbee recorded it.
    pub started: Option<u64>,
    pub stopped: Option<u64>,
    /// The times of the first and the last sample so far.
    pub sample_span: Option<(u64, u64)>,
    /// Complete once the replay has ended.
    pub summary: ReadSummary,
    pub symbolizer: Symbolizer,
    pub bpf: BpfImages,
    pub programs: Programs,
    pub waits: Waits,
    pub(crate) losses: Losses,
    pub(crate) threads: Vec<Thread>,
    pub(crate) cgroups: FxHashMap<u64, Arc<str>>,
    pub(crate) locations: Locations,
    pub(crate) symbol_cache: SymbolCache,
    pub(crate) frame_cache: Vec<Option<Arc<[Frame]>>>,
    stored_notices: Vec<Notice>,
}

impl Recording {
    pub(crate) fn new(header: Arc<Header>, options: &Options) -> Result<Self, Error> {
        let refused = |error: &dyn std::error::Error| Error::Options(error.to_string());
        let mut bpf = BpfImages::new(&options.bpf_objects).map_err(|error| refused(&error))?;
        header.features.bpf_btfs.iter().for_each(|btf| bpf.add_btf(btf.clone()));
        header.features.bpf_programs.iter().for_each(|program| bpf.add_program(program.clone()));
        Ok(Self {
            symbolizer: Symbolizer::new(options.search.clone(), &header.features)
                .map_err(|error| refused(&error))?,
            header,
            session: None,
            started: None,
            stopped: None,
            sample_span: None,
            summary: ReadSummary::default(),
            bpf,
            programs: Programs::default(),
            waits: Waits::default(),
            losses: Losses::default(),
            threads: Vec::new(),
            cgroups: FxHashMap::default(),
            locations: Locations::default(),
            symbol_cache: SymbolCache::default(),
            frame_cache: Vec::new(),
            stored_notices: Vec::new(),
        })
    }

    pub fn events(&self) -> &[Event] {
        &self.header.events
    }

    pub fn has_waits(&self) -> bool {
        self.events().iter().any(waits::Kind::is_wait)
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }

    /// By pid: the last name of its main thread, or of another if that was never sampled.
    pub fn process_names(&self) -> FxHashMap<u32, &str> {
        let (main, others): (Vec<_>, _) = self.threads.iter().partition(|it| it.pid == it.tid);
        others.into_iter().chain(main).map(|thread| (thread.pid, &*thread.comm)).collect()
    }

    pub fn location(&self, id: LocationId) -> &Location {
        self.locations.get(id)
    }

    pub fn location_count(&self) -> usize {
        self.locations.len()
    }

    /// The path of the cgroup with this id.
    pub fn cgroup(&self, id: u64) -> Option<&Arc<str>> {
        self.cgroups.get(&id)
    }

    pub fn has_samples(&self) -> bool {
        self.losses.samples > 0
    }

    /// Records of any kind that the kernel dropped.
    pub fn lost(&self) -> u64 {
        self.losses.lost()
    }

    /// Adds to what [`Recording::notices`] returns.
    pub fn add_notice(&mut self, notice: Notice) {
        if self.stored_notices.len() < MOST_NOTICES && !self.stored_notices.contains(&notice) {
            self.stored_notices.push(notice);
        }
    }

    /// Everything that every view must tell, the warnings first. Ask last: it covers only the
    /// symbols that have been looked up.
    pub fn notices(&mut self) -> Vec<Notice> {
        let mut notices = self.losses.notices(&self.summary, &self.header);
        // The recorder's own account of a loss names its cause better.
        notices.retain(|found| !self.stored_notices.iter().any(|stored| stored.code == found.code));
        notices.extend(self.stored_notices.iter().cloned());
        notices.extend(programs::notices(self));
        notices.extend(waits::notices(self));
        notices.extend(self.bpf.notices());
        notices.extend(self.symbolizer.notices());
        notices.sort_by_key(|notice| !notice.warning);
        notices
    }

    pub(crate) fn add_extension(&mut self, extension: Extension) {
        match extension {
            Extension::Machine(record) => {
                self.symbolizer.add_machine_record(&record);
                match record {
                    MachineRecord::Session(session) => self.session = Some(session),
                    MachineRecord::Started { time } => self.started = Some(time),
                    MachineRecord::Stopped { time } => self.stopped = Some(time),
                    _ => {}
                }
            }
            Extension::Bpf(record) => self.programs.add_record(record, &mut self.bpf),
            Extension::Waits(record) => self.waits.add_record(record),
            Extension::Notice(notice) => self.add_notice(notice),
            Extension::Features(_) | Extension::Ids { .. } | Extension::End => {}
        }
    }

    /// Makes the ids of `other` the valid ones. Swap back before the replay goes on.
    pub fn swap_history(&mut self, other: &mut History) {
        std::mem::swap(&mut self.threads, &mut other.threads);
        std::mem::swap(&mut self.locations, &mut other.locations);
        std::mem::swap(&mut self.symbol_cache, &mut other.symbol_cache);
        std::mem::swap(&mut self.frame_cache, &mut other.frame_cache);
    }

    pub(crate) fn forget_history(&mut self, kept_programs: &FxHashSet<u32>) {
        self.swap_history(&mut History::default());
        self.programs.forget_history(&mut self.bpf, kept_programs);
        self.waits.forget_history();
        self.symbolizer.forget_history();
    }
}
