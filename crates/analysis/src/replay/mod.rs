//! Follows the records in time order, so that each address is resolved against what was there
//! when its sample was taken.

mod kernel;
mod lookahead;
mod mappings;
mod resolve;
mod sample;
mod tasks;
mod user;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use perfdata::record::{kind, misc};
use perfdata::{Header, Malformed, Reader, Record, SampleId, TimedRecord, text};
use resolve::Resolver;
use rustc_hash::FxHashSet;
pub use sample::{Sample, StackEntry};
use symbols::SearchOptions;

use crate::backlog::Backlog;
use crate::input::{self, Read};
use crate::{Error, History, LocationId, Profile, Recording};

#[derive(Default, Clone)]
pub struct Options {
    pub search: SearchOptions,
    /// Objects whose DWARF names the inlined functions of BPF programs.
    pub bpf_objects: Vec<PathBuf>,
    /// Leave call chains unresolved, which is much faster.
    pub leaves_only: bool,
}

pub struct Replay {
    pub recording: Recording,
    batches: Receiver<Read>,
    resolver: Resolver,
    position: u64,
    size: Option<u64>,
}

impl Replay {
    /// The most locations that [`Replay::step_expecting`] tells of at once.
    pub const MOST_EXPECTED: usize = lookahead::RECORDS;

    /// `path` is a file, a FIFO, a directory from `perf record --threads`, or `-`.
    pub fn open(path: &Path, options: &Options) -> Result<Self, Error> {
        let (reader, size) = input::open(path)?;
        let mut replay = Self { size, ..Self::new(reader, options)? };
        if let (Some(_), Ok(written)) = (size, path.metadata().and_then(|file| file.modified())) {
            replay.recording.symbolizer.set_recording_end(written);
        }
        Ok(replay)
    }

    pub fn new(reader: Reader, options: &Options) -> Result<Self, Error> {
        let recording = Recording::new(reader.header().clone(), options)?;
        let mut replay = Self {
            recording,
            batches: input::read_ahead(reader),
            resolver: Resolver::default(),
            position: 0,
            size: None,
        };
        replay.set_leaves_only(options.leaves_only);
        Ok(replay)
    }

    pub fn set_leaves_only(&mut self, leaves_only: bool) {
        self.resolver.wants_callers = !leaves_only;
    }

    /// Makes one location of all user addresses that are in no mapping. Code without frame
    /// pointers leaves a great many in its call chains.
    pub fn merge_unmapped(&mut self) {
        self.resolver.binaries.merges_unmapped = true;
    }

    /// Bytes read so far, and in all if that is known.
    pub fn progress(&self) -> (u64, Option<u64>) {
        (self.position, self.size)
    }

    /// Replays the next batch of records. Returns false once the recording has ended.
    pub fn step(&mut self, deliver: impl FnMut(&mut Recording, &Sample<'_>)) -> bool {
        self.step_expecting(|_| {}, deliver)
    }

    /// Like [`Replay::step`]. `expect` is told most locations that the next samples will be at, so
    /// that it can bring what it has for them into the processor's cache.
    pub fn step_expecting(
        &mut self,
        expect: impl FnMut(&mut dyn Iterator<Item = LocationId>),
        deliver: impl FnMut(&mut Recording, &Sample<'_>),
    ) -> bool {
        self.batches.recv().is_ok_and(|read| self.take(read, expect, deliver))
    }

    /// Like [`Replay::step`] with [`Profile::add`], but faster.
    pub fn step_into(&mut self, profile: &mut Profile) -> bool {
        let mut backlog = Backlog::default();
        let more = self.step(|recording, sample| backlog.add(profile, recording, sample));
        backlog.flush(profile);
        more
    }

    /// Like [`Replay::step`], but waits no longer than `timeout` for a live recording.
    pub fn step_within(
        &mut self,
        timeout: Duration,
        deliver: impl FnMut(&mut Recording, &Sample<'_>),
    ) -> bool {
        match self.batches.recv_timeout(timeout) {
            Ok(read) => self.take(read, |_| {}, deliver),
            Err(error) => error == RecvTimeoutError::Timeout,
        }
    }

    /// Drops all that only past samples need, so that a live view's memory stays flat. Every id of
    /// a location or a thread becomes invalid, and so does every profile.
    pub fn forget_history(&mut self) {
        self.forget_history_but(&FxHashSet::default());
    }

    /// Like [`Replay::forget_history`], but hands the history over. The BPF programs that it and
    /// `shown` name keep their code until the next call.
    pub fn set_history_aside(&mut self, shown: &History) -> History {
        let mut past = History::default();
        self.recording.swap_history(&mut past);
        self.forget_history_but(&past.programs().chain(shown.programs()).collect());
        past
    }

    fn forget_history_but(&mut self, programs: &FxHashSet<u32>) {
        self.resolver.forget_history();
        self.recording.forget_history(programs);
        self.resolver.binaries.forget_unused(&mut self.recording);
    }

    fn take(
        &mut self,
        read: Read,
        mut expect: impl FnMut(&mut dyn Iterator<Item = LocationId>),
        mut deliver: impl FnMut(&mut Recording, &Sample<'_>),
    ) -> bool {
        let mut batch = match read {
            Read::Batch { batch, position } => {
                self.position = position;
                batch
            }
            Read::End(summary) => {
                self.resolver.flush_deferred(&mut self.recording, &mut deliver);
                self.recording.summary = summary;
                return false;
            }
        };
        self.recording.header = batch.header.clone();
        batch.extensions.drain(..).for_each(|extension| self.recording.add_extension(extension));
        for (index, record) in batch.records().enumerate() {
            if index % lookahead::RECORDS == 0 {
                self.resolver.look_ahead(&batch, index, &self.recording, &mut expect);
            }
            let taken = if record.raw.kind == kind::SAMPLE {
                self.resolver.sample(&record, &batch.header, &mut self.recording, &mut deliver)
            } else {
                self.side_band(&record, &batch.header, &mut deliver)
            };
            if taken.is_err() {
                self.recording.losses.malformed += 1;
                self.recording.losses.first_malformed.get_or_insert(record.offset);
            }
        }
        true
    }

    fn side_band(
        &mut self,
        record: &TimedRecord<'_>,
        header: &Header,
        deliver: &mut impl FnMut(&mut Recording, &Sample<'_>),
    ) -> Result<(), Malformed> {
        let Self { recording, resolver, .. } = self;
        let attr = &header.events.get(record.event).ok_or(Malformed)?.attr;
        let cause = SampleId::parse(record.raw.body, attr)?;
        let flags = record.raw.misc;
        match Record::parse(record.raw)? {
            Record::Mmap(_)
                if matches!(flags & misc::MODE_MASK, misc::GUEST_KERNEL | misc::GUEST_USER) => {}
            Record::Mmap(mmap) if mmap.in_kernel => resolver.kernel.map(&mmap, recording),
            Record::Mmap(mmap) => {
                recording.losses.mappings_timed_out |= flags & misc::PROC_MAP_TIMEOUT != 0;
                resolver.binaries.map(
                    &mmap,
                    record.time,
                    resolver.tasks.process(mmap.pid),
                    recording,
                );
            }
            Record::Comm(comm) => {
                if comm.exec {
                    recording.symbolizer.jits.replaced(comm.pid, record.time);
                }
                resolver.tasks.rename(&comm);
            }
            Record::Fork(task) => {
                if task.pid != task.parent_pid && !task.existing && task.time != 0 {
                    recording.symbolizer.jits.forked(task.parent_pid, task.pid, record.time);
                }
                resolver.tasks.fork(&task);
            }
            Record::Exit(task) => {
                resolver.complete_deferred(task.tid, None, recording, deliver);
                resolver.tasks.exit(&task, record.time);
                if task.pid == task.tid {
                    recording.symbolizer.jits.exited(task.pid, record.time);
                }
            }
            Record::Lost { count, .. } => {
                recording.losses.lost_records = recording.losses.lost_records.saturating_add(count);
                resolver.kernel.records_lost();
            }
            Record::LostSamples { count } if flags & misc::LOST_SAMPLES_BPF == 0 => {
                recording.losses.lost_samples = recording.losses.lost_samples.saturating_add(count);
            }
            Record::Throttle => recording.losses.throttled += 1,
            Record::Ksymbol(symbol) => resolver.kernel.add_symbol(&symbol, cause.tid),
            Record::BpfEvent(event) => {
                if !event.unload {
                    resolver.kernel.claim(&event, cause.tid, recording);
                }
                let loader = resolver.tasks.thread_id(cause.pid, cause.tid, recording);
                recording.programs.add_event(
                    &event,
                    record.time,
                    &recording.threads[loader.index()],
                );
            }
            Record::Cgroup { id, path } => {
                drop(recording.cgroups.insert(id, text::from_bytes(path).into()))
            }
            Record::CallchainDeferred { cookie, frames } => {
                resolver.complete_deferred(cause.tid, Some((cookie, frames)), recording, deliver);
            }
            Record::LostSamples { .. } | Record::Other => {}
        }
        Ok(())
    }
}
