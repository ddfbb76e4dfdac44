//! Saves the machine's BPF programs in a recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use perfdata::extension::{BpfRecord, BpfTotals, Notice};
use perfdata::{Extension, Features};

use super::catch::{Catcher, Feeds, Mode, Shortfalls};
use super::programs::StatsGuard;
use super::survey::{Message, Survey};
use super::watcher::Watcher;
use super::{Error, calls, load, notices, sys};
use crate::record::{Options, Sink, Source, SourceError};
use crate::target::Scope;

/// What is kept for perf's header features, which only `perf annotate` needs.
const MOST_FEATURE_BYTES: usize = 12 << 20;

pub struct BpfSource {
    clockid: i32,
    live: bool,
    /// Until the start.
    feeds: Option<Result<Feeds, Error>>,
    stats_wanted: Arc<AtomicBool>,
    stats: Option<StatsGuard>,
    watcher: Option<Watcher>,
    survey: Option<Survey>,
    surveys_seldom: bool,
    /// The codes of the notices that have been written.
    told: Vec<String>,
    features: Features,
    feature_bytes: usize,
}

impl BpfSource {
    /// Fails if what was asked for by name cannot be had. Whatever else is lacking becomes a notice.
    pub fn new(mode: Mode, with_stats: bool, options: &Options) -> Result<Self, Error> {
        load::set_up();
        let refuse = |flag: &str, error: Error| error.context(&format!("cannot use {flag}"));
        let stats = with_stats.then(StatsGuard::enable).transpose();
        let stats = stats.map_err(|error| refuse("--bpf-stats", error))?;
        let feeds = match Feeds::open(mode, options.clockid) {
            Err(error) if mode == Mode::Exact => return Err(refuse("--bpf-capture exact", error)),
            Err(error) if with_stats => return Err(refuse("--bpf-stats", error)),
            feeds => Some(feeds),
        };
        Ok(Self {
            clockid: options.clockid,
            live: options.live,
            feeds,
            stats_wanted: Arc::new(AtomicBool::new(with_stats)),
            stats,
            watcher: None,
            survey: None,
            surveys_seldom: false,
            told: Vec::new(),
            features: Features::default(),
            feature_bytes: 0,
        })
    }

    /// For a reader that shows no tail-call tables, and attachments only in a warning. Polling
    /// them costs more than a slow sampler does.
    pub fn surveying_seldom(self) -> Self {
        Self { surveys_seldom: true, ..self }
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
            self.tell([Notice::note("bpf-stats-unavailable", error.to_string())], sink);
            None
        });
        if let Some(survey) = &self.survey {
            let _ = survey.mailbox().send(Message::Stats(self.stats.is_some()));
        }
    }

    /// Returns the count of what has been handed over so far.
    fn hand_over(&mut self, sink: &mut Sink) -> Option<Shortfalls> {
        let mut catcher = self.watcher.as_ref()?.catch_up();
        let (mut records, shortfalls) = (catcher.hand_over(sink), catcher.shortfalls());
        // Loads must be caught while the records are encoded.
        drop(catcher);
        sink.kernel_addresses.extend(records.iter().flat_map(calls::targets));
        records.extend(self.survey.iter().flat_map(Survey::take));
        self.write(records, sink);
        self.tell(notices::so_far(&shortfalls), sink);
        Some(shortfalls)
    }

    fn write(&mut self, records: impl IntoIterator<Item = BpfRecord>, sink: &mut Sink) {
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
                    self.features.bpf_programs.push(*program);
                }
                Extension::Bpf(BpfRecord::Btf(btf)) => {
                    self.feature_bytes += btf.data.len();
                    self.features.bpf_btfs.push(btf);
                }
                _ => {}
            }
        }
    }

    fn tell(&mut self, notices: impl IntoIterator<Item = Notice>, sink: &mut Sink) {
        for notice in notices {
            if !self.told.contains(&notice.code) {
                self.told.push(notice.code.clone());
                sink.records.extension(&Extension::Notice(notice));
            }
        }
    }
}

impl Source for BpfSource {
    fn start(&mut self, _: &Scope, sink: &mut Sink) -> Result<(), SourceError> {
        let feeds = match self.feeds.take() {
            Some(Ok(feeds)) => feeds,
            refused => {
                self.tell(refused.and_then(|feeds| notices::unwatched(&feeds.err()?)), sink);
                return Ok(());
            }
        };
        let mut records = sink.records.clone();
        records.clear();
        let catcher = Catcher::start(feeds, self.clockid, self.live, records);
        if sys::may_open_by_id() {
            let (with_stats, seldom) = (self.stats.is_some(), self.surveys_seldom);
            self.survey = Some(Survey::spawn(self.clockid, self.live, with_stats, seldom)?);
        }
        self.watcher = Some(Watcher::spawn(catcher, self.survey.as_ref().map(Survey::mailbox))?);
        self.drain(sink)
    }

    fn drain(&mut self, sink: &mut Sink) -> Result<(), SourceError> {
        self.follow_switch(sink);
        self.hand_over(sink);
        Ok(())
    }

    fn finish(&mut self, sink: &mut Sink, features: &mut Features) -> Result<(), SourceError> {
        self.survey.iter_mut().for_each(Survey::finish);
        self.stats = None;
        let Some(shortfalls) = self.hand_over(sink) else { return Ok(()) };
        self.watcher = None;
        let totals = BpfTotals {
            programs: shortfalls.programs,
            missed: shortfalls.missed,
            overflows: shortfalls.overflows,
            lost_records: shortfalls.lost_records,
        };
        self.write([BpfRecord::Totals(totals)], sink);
        self.tell(notices::missed(&shortfalls), sink);
        features.bpf_programs = std::mem::take(&mut self.features.bpf_programs);
        features.bpf_btfs = std::mem::take(&mut self.features.bpf_btfs);
        Ok(())
    }
}
