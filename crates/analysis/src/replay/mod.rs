//! Resolves each address against what was there when its sample was taken.
//!
//! One thread reads and sorts the records. A step then follows a few megabytes of them in order,
//! which is little work for a sample, and has all threads resolve the samples. Nothing changes
//! while they do, so the result is the same for any number of threads.

mod follow;
mod input;
mod interpreter;
mod kernel;
mod locate;
mod mappings;
mod modules;
mod plan;
mod resolve;
mod scheduler;
mod stack;
mod tasks;
mod unwinder;
mod wait_layout;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use follow::Follower;
use input::Read;
use perfdata::extension::MachineRecord;
use perfdata::record::kind;
use perfdata::{Batch, Extension, Reader};
use plan::Plan;
pub use resolve::Samples;
use resolve::{Resolved, Resolver, Shared};
use rustc_hash::FxHashSet;
use symbols::SearchOptions;

use crate::{About, Error, Ids, Names, NoticeCode, Recording, Sample, parallel};

#[derive(Default, Clone)]
pub struct Options {
    pub search: SearchOptions,
    /// Objects whose DWARF names the inlined functions of BPF programs.
    pub bpf_objects: Vec<PathBuf>,
    /// Keep an interpreter's own frames among those of the code that it runs.
    pub shows_interpreter: bool,
    /// Resolve call chains even for a view that shows none, since a filter reads them.
    pub needs_callers: bool,
}

pub struct Replay {
    reads: Receiver<Read>,
    follower: Follower,
    resolvers: Vec<Resolver>,
    shows_interpreter: bool,
    needs_callers: bool,
    planned: u64,
    position: u64,
    size: Option<u64>,
}

impl Replay {
    /// `path` is a file, an archive, a FIFO, a directory from `perf record --threads`, or `-`.
    pub fn open(path: &Path, options: &Options) -> Result<Self, Error> {
        if let Some((reader, size, archive)) = input::open_archive(path)? {
            let mut replay = Self::with_size(reader, Some(size), options)?;
            replay.follower.about.written = Some(archive.written);
            replay.follower.names.symbolizer.set_recording_end(archive.written);
            replay.follower.names.symbolizer.set_archive(archive);
            return Ok(replay);
        }
        let (reader, size) = input::open(path)?;
        let mut replay = Self::with_size(reader, size, options)?;
        if let (Some(_), Ok(written)) = (size, path.metadata().and_then(|file| file.modified())) {
            replay.follower.names.symbolizer.set_recording_end(written);
            replay.follower.about.written = Some(written);
        }
        Ok(replay)
    }

    /// Each step takes one round of records, so that a live recording is not held up.
    pub fn new(reader: Reader, options: &Options) -> Result<Self, Error> {
        Self::with_size(reader, None, options)
    }

    fn with_size(reader: Reader, size: Option<u64>, options: &Options) -> Result<Self, Error> {
        let mut about = About::default();
        about.header = reader.header().clone();
        let names = Names::new(&about.header.features, &options.search, &options.bpf_objects)?;
        let follower = Follower::new(about, names);
        let reads = input::read_ahead(reader, size.is_none());
        let shows_interpreter = options.shows_interpreter;
        Ok(Self {
            reads,
            follower,
            resolvers: Vec::new(),
            shows_interpreter,
            needs_callers: options.needs_callers,
            planned: 0,
            position: 0,
            size,
        })
    }

    pub fn recording(&self) -> Recording<'_> {
        let Follower { about, names, ids, .. } = &self.follower;
        Recording { about, names, ids }
    }

    /// Leaves call chains unresolved, which is much faster.
    pub fn set_leaves_only(&mut self, leaves_only: bool) {
        self.follower.wants_callers = !leaves_only || self.needs_callers;
    }

    /// Keeps the pauses and spans of a timeline. Call it before the first step.
    pub fn keep_schedule(&mut self) {
        self.follower.about.schedule.is_kept = true;
    }

    /// Makes one location of all user addresses that are in no mapping. Code without frame
    /// pointers leaves a great many in its call chains.
    pub fn merge_unmapped(&mut self) {
        self.follower.modules.merges_unmapped = true;
    }

    /// Bytes read so far, and in all if that is known.
    pub fn progress(&self) -> (u64, Option<u64>) {
        (self.position, self.size)
    }

    /// Replays the next records, and delivers their samples in time order. Returns false once the
    /// recording has ended.
    pub fn step(&mut self, deliver: impl FnMut(&Recording, &Sample<'_>)) -> bool {
        self.step_within(Duration::MAX, deliver)
    }

    /// Like [`Replay::step`], but waits no longer than `timeout` for a live recording.
    pub fn step_within(
        &mut self,
        timeout: Duration,
        mut deliver: impl FnMut(&Recording, &Sample<'_>),
    ) -> bool {
        self.step_in_parallel(
            timeout,
            (&mut Vec::new(), || ()),
            |(), _, samples| Resolved::of(samples),
            |recording, samples| samples.for_each(|sample| deliver(recording, sample)),
        )
    }

    /// Like [`Replay::step_within`], but has `work` see the samples on all threads, a part at a
    /// time, and delivers its results in time order. Each thread has one of `workers`, which gets
    /// a `new` one for each further thread that is needed.
    pub fn step_in_parallel<Worker: Send, Part: Send>(
        &mut self,
        timeout: Duration,
        (workers, mut new): (&mut Vec<Worker>, impl FnMut() -> Worker),
        work: impl Fn(&mut Worker, &Recording, Samples<'_>) -> Part + Sync,
        mut deliver: impl FnMut(&Recording, Part),
    ) -> bool {
        let mut resolve = |replay: &mut Self, plan: &Plan<'_>| {
            let threads = parallel::threads(plan.part_count());
            workers.resize_with(threads.max(workers.len()), &mut new);
            replay.resolve(plan, &mut workers[..threads], &work, &mut deliver);
        };
        let mut batches = match self.reads.recv_timeout(timeout) {
            Ok(Read::Batches { batches, position }) => {
                self.position = position;
                batches
            }
            Ok(Read::End(summary)) => {
                let mut plan = Plan::default();
                self.follower.finish(&mut plan);
                resolve(self, &plan);
                self.follower.about.summary = summary;
                self.follower.about.schedule.finish();
                self.resolvers.clear();
                return false;
            }
            Err(error) => return error == RecvTimeoutError::Timeout,
        };
        batches.iter_mut().for_each(|batch| self.begin(batch));
        let mut records = batches.iter().flat_map(Batch::records);
        loop {
            let mut plan = Plan::with_room(batches.iter().map(Batch::len).sum());
            self.follower.follow(&mut records, &mut plan);
            resolve(self, &plan);
            if !plan.is_full() {
                return true;
            }
        }
    }

    /// Takes in what comes ahead of a batch's records.
    fn begin(&mut self, batch: &mut Batch) {
        if batch.has_kind(kind::CALLCHAIN_DEFERRED) {
            self.follower.expect_deferred_frames();
        }
        let Follower { about, names, .. } = &mut self.follower;
        about.header = batch.header.clone();
        for extension in batch.extensions.drain(..) {
            match extension {
                Extension::Machine(record) => {
                    names.symbolizer.add_machine_record(&record);
                    match record {
                        MachineRecord::Session(session) => about.session = Some(session),
                        MachineRecord::Started { time } => about.started = Some(time),
                        MachineRecord::Stopped { time } => about.stopped = Some(time),
                        MachineRecord::Off { start, end } => about.off.push(start..end),
                        _ => {}
                    }
                }
                Extension::Bpf(record) => about.programs.add_record(record, &mut names.bpf),
                Extension::Waits(record) => about.waits.add_record(record),
                Extension::Interpreted(record) => {
                    names.symbolizer.recorder_knows_python = true;
                    names.interpreted.add_record(record);
                }
                Extension::Notice(notice) => {
                    names.symbolizer.recorder_knows_python |=
                        notice.code == NoticeCode::UnknownInterpreter;
                    about.add_notice(notice);
                }
                Extension::Timeline(record) => about.schedule.add_record(record),
                Extension::Features(_) | Extension::Ids { .. } | Extension::End => {}
            }
        }
    }

    fn resolve<Worker: Send, Part: Send>(
        &mut self,
        plan: &Plan<'_>,
        workers: &mut [Worker],
        work: &(impl Fn(&mut Worker, &Recording, Samples<'_>) -> Part + Sync),
        deliver: &mut impl FnMut(&Recording, Part),
    ) {
        let Follower { about, names, ids, modules, wants_callers, .. } = &self.follower;
        let (recording, wants_callers) = (Recording { about, names, ids }, *wants_callers);
        let hides_interpreter = !self.shows_interpreter && names.interpreted.has_interpreters();
        let shared = Shared {
            recording,
            modules,
            plan,
            wants_callers,
            hides_interpreter,
            first: self.planned,
        };
        self.planned += plan.samples.len() as u64;
        self.resolvers.resize_with(workers.len().max(self.resolvers.len()), Resolver::default);
        parallel::in_order(
            plan.part_count(),
            &mut workers.iter_mut().zip(&mut self.resolvers).collect::<Vec<_>>(),
            |(worker, resolver), part| {
                work(worker, &recording, Samples::new(&shared, resolver, part))
            },
            |part| deliver(&recording, part),
        );
        for resolver in &mut self.resolvers {
            self.follower.about.losses.samples.merge(std::mem::take(&mut resolver.counts));
        }
    }

    /// Drops all that only past samples need, so that a live view's memory stays flat. Every id of
    /// a location or a thread becomes invalid, and so does every profile.
    pub fn forget_history(&mut self) {
        self.follower.ids = Ids::default();
        self.forget_history_but(&FxHashSet::default());
    }

    /// Like [`Replay::forget_history`], but hands the ids over. The BPF programs that they and
    /// `shown` name keep their code until the next call.
    pub fn take_ids(&mut self, shown: &Ids) -> Ids {
        let past = std::mem::take(&mut self.follower.ids);
        self.forget_history_but(&past.programs().chain(shown.programs()).collect());
        past
    }

    fn forget_history_but(&mut self, programs: &FxHashSet<u32>) {
        self.resolvers.clear();
        self.follower.forget_ids();
        let Follower { about, names, modules, .. } = &mut self.follower;
        about.programs.forget_history(&mut names.bpf, programs);
        about.waits.forget_history();
        about.losses.samples.gaps = Default::default();
        names.interpreted.forget_history();
        names.symbolizer.forget_history();
        modules.forget_unused(&mut names.symbolizer);
    }
}
