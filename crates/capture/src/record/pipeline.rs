//! The stages that every record goes through: a first look, order by time, whole stacks, names,
//! and the output.

use std::io;

use perfdata::extension::{MachineRecord, Notice};
use perfdata::record::kind;
use perfdata::{Attr, Event, Extension, Features, RawRecord, Record, RecordBuf, SampleId};

use super::binaries::Images;
use super::events::Events;
use super::inspect::{Inspector, parse_sample};
use super::notices::{self, Told};
use super::order::Order;
use super::output::OutputWriter;
use super::runtime_code::RuntimeCode;
use super::sieve::Sieve;
use super::stacks::{Copier, Means, Stacks};
use super::{copying, existing};
use crate::source::{Sink, Source};
use crate::sys::clock;

pub struct Pipeline {
    pub sink: Sink,
    pub inspector: Inspector,
    runtime_code: RuntimeCode,
    order: Order,
    pub stacks: Option<Stacks>,
    /// As the recording has them.
    recorded: Vec<Event>,
    /// The event that side-band records belong to.
    tracking: Attr,
    /// Names and notices, which are written ahead of the records that need them.
    pub names: RecordBuf,
    ordered: RecordBuf,
    pub features: Features,
    /// Only with `--min-span`. It stands before the writer.
    pub sieve: Option<Sieve>,
    pub writer: OutputWriter,
    pub told: Told,
    /// Round marks that are still to be written before a reader lets go of the last records.
    pub marks_owed: u8,
    ring_copy: Vec<u8>,
}

impl Pipeline {
    pub fn new(
        events: &Events,
        recorded: Vec<Event>,
        inspector: Inspector,
        features: Features,
        writer: OutputWriter,
    ) -> Self {
        let tracking = &recorded[events.plan.tracking].clone();
        let stacks = || Stacks::new(&inspector.events, &recorded, copying::why_fixed(&events.plan));
        let empty = RecordBuf::new(tracking);
        Self {
            sink: Sink::new(tracking),
            stacks: events.plan.unwinds.then(stacks),
            recorded,
            tracking: tracking.attr,
            inspector,
            runtime_code: RuntimeCode::new(tracking.attr.clockid, tracking.attr),
            order: Order::new(tracking),
            names: empty.clone(),
            ordered: empty,
            features,
            sieve: None,
            writer,
            told: Told::default(),
            marks_owed: 0,
            ring_copy: Vec::new(),
        }
    }

    /// Takes what the rings hold, and tells the CPU of each that held anything.
    pub fn drain(&mut self, events: &mut Events, mut was_busy: impl FnMut(u32)) {
        let mut records = std::mem::take(&mut self.ring_copy);
        records.clear();
        for ring in &mut events.rings {
            if ring.drain(&mut records) {
                was_busy(ring.cpu);
            }
        }
        self.take(|inspector, out| inspector.ring_records(&mut records, &events.index_of, out));
        self.ring_copy = records;
    }

    /// Takes the records that `make` writes, as if a ring had held them.
    pub fn take<T>(&mut self, make: impl FnOnce(&mut Inspector, &mut RecordBuf) -> T) -> T {
        let (made, records) = self.order.add(|out| make(&mut self.inspector, out));
        self.runtime_code.observe(records);
        let (images, tracking) = (&self.inspector.binaries.images, &self.tracking);
        find_interpreters((records, tracking), images, &mut self.sink);
        made
    }

    /// Writes what the sources have given, and the other records up to `horizon`. Returns whether
    /// everything in them has its name by now.
    pub fn write(
        &mut self,
        sources: &mut [Box<dyn Source>],
        copier: Option<&mut Copier>,
        horizon: u64,
        wait_for_names: bool,
    ) -> io::Result<bool> {
        if self.inspector.garbled {
            self.notify(notices::garbled());
        }
        self.take_from_sources(sources);
        self.order.add(|out| self.runtime_code.correct(&mut self.inspector.binaries, out));
        self.release(horizon, copier);
        for part in [&self.sink.records, &self.ordered] {
            let samples = RawRecord::all(part.as_bytes()).filter(|raw| raw.kind == kind::SAMPLE);
            for (sample, _) in samples.filter_map(|raw| parse_sample(raw, &self.recorded)) {
                self.inspector.binaries.sample(&sample);
            }
        }
        self.runtime_code.supply(&mut self.inspector.binaries, &mut self.ordered);
        let named = self.supply_names(wait_for_names);
        for part in [&mut self.names, &mut self.sink.records, &mut self.ordered] {
            if !part.is_empty() {
                match &mut self.sieve {
                    Some(sieve) => sieve.hold(part.as_bytes(), clock::now(self.tracking.clockid)),
                    None => self.writer.write(part.as_bytes())?,
                }
                self.marks_owed = 2;
                part.clear();
            }
        }
        Ok(named)
    }

    pub fn finish_round(&mut self, now: u64) -> io::Result<()> {
        match &mut self.sieve {
            Some(sieve) => sieve.end_round(now),
            None => self.writer.finish_round(now)?,
        }
        Ok(())
    }

    /// Writes what the sieve has settled, now that the sources have told of all spans up to `now`.
    pub fn sift(&mut self, now: u64) -> io::Result<()> {
        let Some(sieve) = &mut self.sieve else { return Ok(()) };
        self.sink.slow_spans.drain(..).for_each(|stretch| sieve.keep(stretch));
        let mut released = sieve.release(now).into_iter().peekable();
        let has_released = released.peek().is_some();
        for (records, round) in released {
            if !records.is_empty() {
                self.writer.write(records.as_bytes())?;
            }
            round.map_or(Ok(()), |time| self.writer.finish_round(time))?;
        }
        if has_released { self.writer.checkpoint() } else { Ok(()) }
    }

    fn release(&mut self, horizon: u64, copier: Option<&mut Copier>) {
        let (Some(stacks), Some(images)) = (&mut self.stacks, &mut self.inspector.binaries.images)
        else {
            return self.order.release(horizon, |raw, _| self.ordered.raw(raw));
        };
        RawRecord::all(self.names.as_bytes()).for_each(|raw| stacks.follow(raw, images));
        let mut interpreters = self.sink.interpreters.as_mut();
        interpreters.iter_mut().for_each(|it| it.drain(&mut self.names));
        let mut means = Means { copier, images, interpreters };
        self.order
            .release(horizon, |raw, given| stacks.pass(raw, given, &mut means, &mut self.ordered));
        means.copier.into_iter().for_each(|copier| copier.forget_until(horizon));
        let thinned = std::mem::take(&mut stacks.thinned);
        self.inspector.stats.samples = self.inspector.stats.samples.saturating_sub(thinned);
        let told = [stacks.end_round(images), (thinned > 0).then(notices::thinned)];
        told.into_iter().flatten().for_each(|notice| self.notify(notice));
    }

    fn take_from_sources(&mut self, sources: &mut [Box<dyn Source>]) {
        self.inspector.source_records(self.sink.records.as_bytes());
        self.inspector.source_records(self.sink.unfinished.as_bytes());
        for (raw, stack) in
            RawRecord::all(self.sink.unfinished.as_bytes()).zip(self.sink.stacks.drain(..))
        {
            self.order.add_with_stack(raw, stack);
        }
        self.sink.unfinished.clear();
        let activity = self.inspector.activity.as_mut().map(std::mem::take).unwrap_or_default();
        for source in sources {
            source.follow_up(&activity, &mut self.sink, &mut self.features);
        }
        for pid in self.sink.other_processes.drain(..) {
            existing::process(pid, &mut self.inspector.binaries, &mut self.names);
        }
        self.runtime_code.observe(self.names.as_bytes());
        let (images, tracking) = (&self.inspector.binaries.images, &self.tracking);
        find_interpreters((self.names.as_bytes(), tracking), images, &mut self.sink);
        self.sink.kernel_addresses.drain(..).for_each(|at| self.inspector.kernel.need(at));
        for notice in Notice::all_in(self.sink.records.as_bytes()) {
            self.told.add(notice);
        }
    }

    fn supply_names(&mut self, wait: bool) -> bool {
        let Inspector { cgroups, binaries, kernel, .. } = &mut self.inspector;
        let named = cgroups.as_mut().is_none_or(|cgroups| cgroups.supply(&mut self.names, wait))
            & binaries.supply(&mut self.names, wait)
            & kernel.supply(&mut self.names, wait);
        std::mem::take(&mut kernel.notices).into_iter().for_each(|notice| self.notify(notice));
        named
    }

    /// Waits for the copies of binaries, after the last sample has been written.
    pub fn finish_names(&mut self) {
        let Inspector { cgroups, binaries, .. } = &mut self.inspector;
        self.runtime_code.finish(binaries);
        let unnamed = cgroups.as_ref().and_then(|cgroups| cgroups.notice());
        [unnamed, binaries.finish()].into_iter().flatten().for_each(|it| self.notify(it));
    }

    pub fn update_features(&mut self) {
        self.features.sample_time = self.inspector.stats.span;
        self.features.build_ids = self.inspector.kernel.build_ids.clone();
        self.features.build_ids.extend(self.inspector.binaries.build_ids());
    }

    pub fn say(&mut self, record: MachineRecord) {
        self.names.extension(&Extension::Machine(record));
    }

    /// Stores a notice in the recording, once.
    pub fn notify(&mut self, notice: Notice) {
        if !self.told.has(&notice) {
            self.names.extension(&Extension::Notice(notice.clone()));
            self.told.add(notice);
        }
    }
}

/// Shows the interpreters each binary that `records` map. It cannot wait for their turn in order of
/// time, since samples lack interpreted frames until then.
fn find_interpreters(
    (records, tracking): (&[u8], &Attr),
    images: &Option<Images>,
    sink: &mut Sink,
) {
    let (Some(images), Some(interpreters)) = (images, &mut sink.interpreters) else { return };
    for raw in RawRecord::all(records).filter(|raw| raw.kind == kind::MMAP2) {
        if let (Ok(Record::Mmap(mmap)), Ok(at)) =
            (Record::parse(raw), SampleId::parse(raw.body, tracking))
            && let Some(file) = images.get(&mmap).and_then(|image| image.file.as_ref())
        {
            interpreters.mapped(&mmap, at.time, file, &mut sink.records);
        }
    }
}
