//! Saves the machine's BPF programs in a recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use perfdata::extension::{BpfRecord, BpfTotals, Notice, NoticeCode};
use perfdata::{Extension, Features};
use rustc_hash::FxHashMap;

use super::loaders::Loaders;
use super::poll::{Message, Poller};
use super::selection::{Changes, Selection};
use super::track::{Coverage, Inputs, Mode, Tracker};
use super::watcher::Watcher;
use super::{calls, notices};
use crate::source::{Activity, Options, Sink, Source, SourceError};
use crate::sys::programs::StatsGuard;
use crate::sys::{Cause, bpf};
use crate::target::Scope;

/// What is kept for perf's header features, which only `perf annotate` needs.
const MOST_FEATURE_BYTES: usize = 12 << 20;

pub struct BpfSource {
    clockid: i32,
    live: bool,
    inherit: bool,
    /// Until the start.
    inputs: Option<Result<Inputs, Cause>>,
    stats_wanted: Arc<AtomicBool>,
    stats: Option<StatsGuard>,
    watcher: Option<Watcher>,
    poller: Option<Poller>,
    polls_seldom: bool,
    /// `None` if the target is the whole machine, all of whose programs are saved.
    selection: Option<(Selection, Loaders)>,
    /// The codes of the notices that have been written.
    told: Vec<NoticeCode>,
    feature_bytes: usize,
    /// Where each BTF is among the features.
    feature_btfs: FxHashMap<u32, usize>,
}

impl BpfSource {
    /// Fails if what was asked for by name cannot be had. Whatever else is lacking becomes a notice.
    pub fn new(mode: Mode, with_stats: bool, options: &Options) -> Result<Self, Cause> {
        bpf::set_up();
        let refuse = |flag: &str, error: Cause| error.context(&format!("cannot use {flag}"));
        let stats = with_stats.then(StatsGuard::enable).transpose();
        let stats = stats.map_err(|error| refuse("--bpf-stats", error))?;
        let inputs = match Inputs::open(mode, options.clockid) {
            Err(error) if mode == Mode::Exact => return Err(refuse("--bpf-capture exact", error)),
            Err(error) if with_stats => return Err(refuse("--bpf-stats", error)),
            inputs => Some(inputs),
        };
        Ok(Self {
            clockid: options.clockid,
            live: options.live,
            inherit: options.inherit,
            inputs,
            stats_wanted: Arc::new(AtomicBool::new(with_stats)),
            stats,
            watcher: None,
            poller: None,
            polls_seldom: false,
            told: Vec::new(),
            selection: None,
            feature_bytes: 0,
            feature_btfs: FxHashMap::default(),
        })
    }

    /// For a reader that shows no tail-call tables, and attachments only in a warning. Polling
    /// them costs more than a slow sampler does.
    pub fn polling_seldom(self) -> Self {
        Self { polls_seldom: true, ..self }
    }

    /// Turns run-time statistics on or off from the next round. A refusal turns it off again, with
    /// a notice. Each time that they come on, they count from 0.
    pub fn stats_switch(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.stats_wanted)
    }

    fn follow_switch(&mut self, sink: &mut Sink) {
        let wanted = self.stats_wanted.load(Ordering::Relaxed);
        if wanted == self.stats.is_some() {
            return;
        }
        self.stats = wanted.then(StatsGuard::enable).transpose().unwrap_or_else(|error| {
            self.stats_wanted.store(false, Ordering::Relaxed);
            self.tell([Notice::note(NoticeCode::BpfStatsUnavailable, error.to_string())], sink);
            None
        });
        if let Some(poller) = &self.poller {
            let _ = poller.mailbox().send(Message::Stats(self.stats.is_some()));
        }
    }

    /// Returns the count of what has been handed over so far.
    fn hand_over(
        &mut self,
        activity: &Activity,
        sink: &mut Sink,
        features: &mut Features,
    ) -> Option<Coverage> {
        let (mut changes, mut coverage) = (Changes::default(), None);
        // The lock is short, since loads must be read while the records are encoded.
        if let Some(mut tracker) = self.watcher.as_ref().map(Watcher::update) {
            (changes, coverage) = (tracker.hand_over(sink), Some(tracker.coverage()));
        }
        changes.records.extend(self.poller.iter().flat_map(Poller::take));
        let records = self.select(changes, activity);
        sink.kernel_addresses.extend(records.iter().flat_map(calls::targets));
        self.write(records, sink, features);
        self.tell(coverage.iter().flat_map(notices::so_far), sink);
        coverage
    }

    fn select(&mut self, mut changes: Changes, activity: &Activity) -> Vec<BpfRecord> {
        let Some((selection, loaders)) = &mut self.selection else { return changes.records };
        // Of an older program's loader, all that can be known is that it still holds the program.
        changes.of_target.extend(changes.records.iter().filter_map(|record| match record {
            BpfRecord::Loader(it) if it.inferred && loaders.has_process(it.pid) => Some(it.program),
            _ => None,
        }));
        let records = selection.select(changes, activity);
        if std::mem::take(&mut selection.wants_copies) {
            self.watcher.iter().for_each(|watcher| watcher.update().want_copies());
        }
        records
    }

    fn write(&mut self, records: Vec<BpfRecord>, sink: &mut Sink, features: &mut Features) {
        for record in records {
            let extension = Extension::Bpf(record);
            sink.records.extension(&extension);
            if self.live || self.feature_bytes > MOST_FEATURE_BYTES {
                continue;
            }
            match extension {
                Extension::Bpf(BpfRecord::Program(program)) if !program.code.is_empty() => {
                    self.feature_bytes += size_of_val(&*program)
                        + size_of_val(&program.lines[..])
                        + program.code.len()
                        + program.translated.len();
                    features.bpf_programs.push(*program);
                }
                Extension::Bpf(BpfRecord::Btf(btf)) => {
                    let index = *self.feature_btfs.entry(btf.id).or_insert(features.bpf_btfs.len());
                    match features.bpf_btfs.get_mut(index) {
                        Some(earlier) => *earlier = btf,
                        None => {
                            self.feature_bytes += btf.data.len();
                            features.bpf_btfs.push(btf);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn tell(&mut self, notices: impl IntoIterator<Item = Notice>, sink: &mut Sink) {
        for notice in notices {
            if !self.told.contains(&notice.code) {
                self.told.push(notice.code);
                sink.records.extension(&Extension::Notice(notice));
            }
        }
    }
}

impl Source for BpfSource {
    fn start(&mut self, scope: &Scope, sink: &mut Sink) -> Result<(), SourceError> {
        let inputs = match self.inputs.take() {
            Some(Ok(inputs)) => inputs,
            refused => {
                self.tell(refused.and_then(|inputs| notices::unwatched(&inputs.err()?)), sink);
                return Ok(());
            }
        };
        let mut records = sink.records.clone();
        records.clear();
        let loaders = Loaders::new(scope, self.inherit);
        self.selection =
            (!scope.is_whole_machine()).then(|| (Selection::default(), loaders.clone()));
        let repeats = self.live || self.selection.is_some();
        let tracker = Tracker::start(inputs, self.clockid, repeats, loaders, records);
        if bpf::may_open_by_id() {
            let (with_stats, seldom) = (self.stats.is_some(), self.polls_seldom);
            self.poller = Some(Poller::spawn(self.clockid, self.live, with_stats, seldom)?);
        }
        self.watcher = Some(Watcher::spawn(tracker, self.poller.as_ref().map(Poller::mailbox))?);
        self.drain(sink)
    }

    fn drain(&mut self, sink: &mut Sink) -> Result<(), SourceError> {
        self.follow_switch(sink);
        self.selection.iter_mut().for_each(|(selection, _)| selection.finish_round());
        Ok(())
    }

    fn follow_up(&mut self, activity: &Activity, sink: &mut Sink, features: &mut Features) {
        self.hand_over(activity, sink, features);
    }

    fn finish(&mut self, sink: &mut Sink, features: &mut Features) -> Result<(), SourceError> {
        self.poller.iter_mut().for_each(Poller::finish);
        self.stats = None;
        let Some(coverage) = self.hand_over(&Activity::default(), sink, features) else {
            return Ok(());
        };
        self.watcher = None;
        let totals = BpfTotals {
            programs: coverage.programs,
            missed: coverage.missed,
            overflows: coverage.overflows,
            lost_records: coverage.lost_records,
        };
        self.write(vec![BpfRecord::Totals(totals)], sink, features);
        self.tell(notices::missed(&coverage), sink);
        Ok(())
    }
}
