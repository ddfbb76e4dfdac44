//! `--switch-output`: writes one file after another. Each begins with the [`Past`], and every other
//! record goes to exactly one.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use perfdata::extension::{BpfStats, Item, MachineRecord, items};
use perfdata::record::kind;
use perfdata::{Event, Extension, Features, RecordBuf, Writer};
use rustc_hash::FxHashMap;

use super::part::{Seen, leave_out_earlier};
use super::past::Past;
use crate::record::inspect::parse_sample;
use crate::record::summary::Summary;

/// When a file is full. A request ends it in any case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    OnRequest,
    /// Not counting what it repeats of earlier files.
    Bytes(u64),
    Every(Duration),
}

/// Is told of each file that is complete, and whether another follows. If so, it returns that one,
/// new and empty.
pub type Files = Box<dyn FnMut(&Summary, bool) -> io::Result<Option<File>> + Send>;

pub struct Series {
    files: Files,
    switch: Switch,
    events: Vec<Event>,
    past: Past,
    /// When the last two rounds ended. Records may still come from after the earlier.
    round_ends: [u64; 2],
    /// From the first look on, so that a slow start does not count.
    began: Option<Instant>,
    /// `None` after a switch has failed.
    writer: Option<Writer>,
    repeated_bytes: u64,
    seen: Seen,
    earlier_runs: FxHashMap<u32, BpfStats>,
}

impl Series {
    pub fn new(
        first: File,
        files: Files,
        switch: Switch,
        events: Vec<Event>,
        tracking: usize,
        features: &Features,
    ) -> io::Result<Self> {
        Ok(Self {
            files,
            switch,
            past: Past::new(&events[tracking]),
            round_ends: [0; 2],
            began: None,
            writer: Some(Writer::file(first, events.clone(), features)?),
            events,
            repeated_bytes: 0,
            seen: Seen::default(),
            earlier_runs: FxHashMap::default(),
        })
    }

    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        self.past.add(records);
        self.copy(records)
    }

    fn copy(&mut self, records: &[u8]) -> io::Result<()> {
        let mut out = RecordBuf::default();
        for item in items(records) {
            match item {
                Item::Record(raw) => {
                    let sample =
                        (raw.kind == kind::SAMPLE).then(|| parse_sample(raw, &self.events));
                    sample.flatten().inspect(|(it, _)| self.seen.stats.count_sample(it.time));
                    out.raw(raw);
                }
                Item::Extension(mut extension) => {
                    leave_out_earlier(&mut extension, &self.earlier_runs);
                    out.extension(&extension);
                    self.seen.add(*extension);
                }
            }
        }
        self.writer.iter_mut().try_for_each(|writer| writer.write(out.as_bytes()))
    }

    pub fn finish_round(&mut self, now: u64) -> io::Result<()> {
        let [settled, last] = self.round_ends;
        self.past.settle(settled, now);
        self.round_ends = [last, now];
        self.writer.iter_mut().try_for_each(Writer::finish_round)
    }

    pub fn checkpoint(&mut self) -> io::Result<()> {
        self.writer.iter_mut().try_for_each(Writer::checkpoint)
    }

    /// Zero if the file is full.
    pub fn time_left(&mut self) -> Duration {
        let size = self.writer.as_ref().map_or(0, Writer::size);
        let began = *self.began.get_or_insert_with(|| {
            self.repeated_bytes = size;
            Instant::now()
        });
        match self.switch {
            Switch::Every(time) => time.saturating_sub(began.elapsed()),
            Switch::Bytes(most) if size.saturating_sub(self.repeated_bytes) >= most => {
                Duration::ZERO
            }
            _ => Duration::MAX,
        }
    }

    /// `stopped` ends this file. `started` begins the next, unless events are off.
    pub fn switch(
        &mut self,
        features: &Features,
        stopped: u64,
        started: Option<u64>,
    ) -> io::Result<()> {
        let mut edge = RecordBuf::default();
        edge.extension(&Extension::Machine(MachineRecord::Stopped { time: stopped }));
        self.copy(edge.as_bytes())?;
        let Some(file) = self.close(features, true)?.1 else { return Ok(()) };
        self.writer = Some(Writer::file(file, self.events.clone(), features)?);
        self.earlier_runs = self.past.code.runs();
        let mut past = self.past.records();
        started
            .inspect(|&time| past.extension(&Extension::Machine(MachineRecord::Started { time })));
        self.copy(past.as_bytes())?;
        self.repeated_bytes = self.writer.as_ref().map_or(0, Writer::size);
        // Times keep to one grid, and skip the points that were missed.
        if let (Switch::Every(time), Some(began)) = (self.switch, &mut self.began) {
            *began += time * (began.elapsed().as_nanos() / time.as_nanos().max(1)) as u32;
        }
        self.checkpoint()
    }

    /// Returns the size of the last file.
    pub fn finish(mut self, features: &Features) -> io::Result<u64> {
        Ok(self.close(features, false)?.0)
    }

    fn close(&mut self, features: &Features, goes_on: bool) -> io::Result<(u64, Option<File>)> {
        let Some(writer) = self.writer.take() else { return Ok((0, None)) };
        let summary = std::mem::take(&mut self.seen).close(writer, features.clone())?;
        Ok((summary.bytes, (self.files)(&summary, goes_on)?))
    }
}
