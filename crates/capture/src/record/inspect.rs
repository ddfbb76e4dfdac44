//! Looks at every record as soon as it is drained, and adds what a reader will need to understand it.

use perfdata::attr::field;
use perfdata::call_chain::set_aside_user_chain;
use perfdata::record::{HEADER_SIZE, kind, misc};
use perfdata::sample::context;
use perfdata::{Attr, Event, RawRecord, Record, RecordBuf, Sample, SampleId};
use rustc_hash::FxHashMap;

use super::binaries::Binaries;
use super::cgroups::Cgroups;
use super::kernel::Kernel;
use super::overlap::Overlap;
use super::plan::recorded_id;
use super::siblings::Siblings;
use super::summary::SampleStats;
use super::user::UserThreads;
use crate::source::{Activity, CodeRanges};

/// Reads a sample that carries the id which its event has in the recording.
pub fn parse_sample<'a>(raw: RawRecord<'a>, events: &[Event]) -> Option<(Sample<'a>, Attr)> {
    let id = u64::from_le_bytes(*raw.body.first_chunk()?);
    let attr = events.iter().find(|event| event.ids.contains(&id))?.attr;
    Some((Sample::parse(raw.body, &attr).ok()?, attr))
}

/// The kernel's addresses in a sample whose header has these `flags`.
pub fn kernel_frames<'a>(sample: &Sample<'a>, flags: u16) -> impl Iterator<Item = u64> + use<'a> {
    let leaf = (flags & misc::MODE_MASK == misc::KERNEL).then_some(sample.ip);
    let callers = sample.callchain.iter().take_while(|&word| word != context::USER);
    leaf.into_iter().chain(callers.filter(|&address| address < context::LOWEST))
}

pub struct Inspector {
    pub kernel: Kernel,
    pub binaries: Binaries,
    pub cgroups: Option<Cgroups>,
    pub overlap: Option<Overlap>,
    pub siblings: Option<Siblings>,
    pub activity: Option<Activity>,
    /// Forks and exits are reported for the target's tasks alone, and what they start is the target's.
    pub follows_family: bool,
    /// Tasks outside our pid namespace all appear as pid 0, so what they map belongs to nobody.
    pub hides_outsiders: bool,
    pub only_within: Option<CodeRanges>,
    pub user: Option<UserThreads>,
    /// As they are opened, which is not always as the recording has them.
    pub events: Vec<Event>,
    pub stats: SampleStats,
    /// Records were dropped as unreadable. When two events sample one hit of a software event,
    /// kernels from 6.3 on may give the second sample the id, time and size of the first.
    pub garbled: bool,
}

impl Inspector {
    /// Copies the kernel's records to `out`, each with the one id that its event has in the recording.
    pub fn ring_records(
        &mut self,
        mut records: &mut [u8],
        index_of: &FxHashMap<u64, usize>,
        out: &mut RecordBuf,
    ) {
        // A process's mappings may be in an earlier ring than its fork.
        for raw in RawRecord::all(records).filter(|raw| raw.kind == kind::FORK) {
            if let Ok(Record::Fork(task)) = Record::parse(raw)
                && task.pid != task.parent_pid
            {
                self.binaries.opener.forked(task.pid, task.parent_pid);
            }
        }
        self.user.iter_mut().for_each(UserThreads::begin_round);
        let mut previous = None;
        while let Ok(Some(raw)) = RawRecord::first(records) {
            let (kind, size) = (raw.kind, raw.size());
            let record;
            (record, records) = records.split_at_mut(size);
            let id_at = if kind == kind::SAMPLE { HEADER_SIZE } else { size - 8 };
            let Some(id_bytes) = record[id_at..].first_chunk_mut() else { continue };
            let id = u64::from_le_bytes(*id_bytes);
            let Some(&event) = index_of.get(&id) else {
                self.garbled = true;
                continue;
            };
            *id_bytes = recorded_id(event).to_le_bytes();

            let Ok(Some(raw)) = RawRecord::first(record) else { continue };
            let attr = self.events[event].attr;
            if kind != kind::SAMPLE {
                self.side_band(raw, &attr, event, id, out);
                continue;
            }
            let Ok(sample) = Sample::parse(raw.body, &attr) else {
                self.garbled = true;
                continue;
            };
            let stamp = (id, sample.time);
            if previous.replace(stamp) == Some(stamp) {
                let has_twin = self.has_twin(&attr);
                self.garbled |= has_twin;
                // A thread's second copy of an event can pass for the first in the same way.
                if has_twin || self.overlap.is_some() {
                    continue;
                }
            }
            if self.user.as_mut().is_some_and(|user| !user.has(sample.tid, sample.time)) {
                continue;
            }
            let frames = kernel_frames(&sample, raw.misc);
            if self.only_within.as_ref().is_some_and(|code| !code.admits(frames)) {
                continue;
            }
            let overlap = self.overlap.as_mut();
            if overlap.is_none_or(|overlap| overlap.admits(sample.tid, sample.cpu, event, id)) {
                self.sample(&sample, raw.misc, &attr);
                if attr.samples(field::STACK_USER) && self.binaries.images.is_none() {
                    set_aside_user_chain(&mut record[HEADER_SIZE..], &attr);
                }
                out.append(record);
            }
        }
        self.garbled |= !records.is_empty();
    }

    /// Whether another event of ours samples the same hits, and may pass for this one.
    fn has_twin(&self, attr: &Attr) -> bool {
        let same = self.events.iter().filter(|event| event.attr.is_software(attr.config));
        attr.is_software(attr.config) && !attr.is_clock() && same.count() > 1
    }

    fn side_band(
        &mut self,
        raw: RawRecord<'_>,
        attr: &Attr,
        event: usize,
        id: u64,
        out: &mut RecordBuf,
    ) {
        let (Ok(record), Ok(at)) = (Record::parse(raw), SampleId::parse(raw.body, attr)) else {
            return;
        };
        if let Record::Lost { count, .. } = record {
            self.stats.lost += count;
            return out.lost(recorded_id(event), count, at);
        }
        if self.siblings.as_ref().is_some_and(|siblings| !siblings.admits(id, &record)) {
            return;
        }
        if let Some(overlap) = &mut self.overlap {
            let admitted = overlap.admits(at.tid, at.cpu, event, id);
            if let Record::Fork(task) | Record::Exit(task) = record {
                overlap.forget(task.tid);
            }
            if !admitted {
                return;
            }
        }
        if let Some(activity) = self.activity.as_mut().filter(|_| self.follows_family) {
            match record {
                Record::Fork(task) => activity.forks.push((task.tid, at.time)),
                Record::Exit(task) => activity.exits.push((task.tid, at.time)),
                _ => {}
            }
        }
        self.binaries.task_changed(&record, at.time);
        match record {
            Record::Mmap(perfdata::record::Mmap { pid: 0, .. })
            | Record::Comm(perfdata::record::Comm { pid: 0, .. })
            | Record::Fork(perfdata::record::Task { pid: 0, .. })
            | Record::Exit(perfdata::record::Task { pid: 0, .. })
                if self.hides_outsiders =>
            {
                return;
            }
            Record::Mmap(mmap) => return self.binaries.record(&mmap, at, out),
            Record::Throttle => self.stats.throttles += 1,
            Record::LostSamples { count } => self.stats.lost += count,
            Record::Cgroup { id, .. } => self.cgroups.iter_mut().for_each(|all| all.announced(id)),
            _ => {}
        }
        out.raw(raw);
    }

    /// Looks at records that a source made.
    pub fn source_records(&mut self, records: &[u8]) {
        for raw in RawRecord::all(records).filter(|raw| raw.kind == kind::SAMPLE) {
            if let Some((sample, attr)) = parse_sample(raw, &self.events) {
                self.sample(&sample, raw.misc, &attr);
            }
        }
    }

    fn sample(&mut self, sample: &Sample<'_>, flags: u16, attr: &Attr) {
        self.stats.count_sample(sample.time);
        for address in kernel_frames(sample, flags) {
            self.kernel.need(address);
            if let Some(activity) = &mut self.activity {
                activity.kernel_frames.push((address, sample.time));
            }
        }
        if let Some(cgroups) = self.cgroups.as_mut().filter(|_| attr.samples(field::CGROUP)) {
            cgroups.need(sample.cgroup);
        }
    }
}
