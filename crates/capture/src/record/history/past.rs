//! What the samples that are kept need to know of the records that were dropped.

use std::collections::BTreeMap;

use perfdata::extension::{
    InterpretedRecord, Item, MachineRecord, TimelineRecord, WaitRecord, items,
};
use perfdata::record::kind;
use perfdata::{Attr, Event, Extension, RawRecord, Record, RecordBuf, SampleId};
use rustc_hash::FxHashMap;

use super::code::Code;
use super::owned::OwnedRecord;
use super::sweeper::Sweeper;
use super::tasks::Tasks;
use crate::sys::cgroup::Hierarchy;

/// The kinds of records that outlast their round.
const LASTING: [u32; 7] =
    [kind::MMAP2, kind::COMM, kind::FORK, kind::EXIT, kind::KSYMBOL, kind::BPF_EVENT, kind::CGROUP];

pub struct Past {
    tracking: Attr,
    /// The extensions that stay true, such as the kernel's symbols.
    facts: RecordBuf,
    /// Records, with their times, that earlier ones may yet follow.
    unsettled: Vec<(u64, OwnedRecord)>,
    settled: u64,
    tasks: Tasks,
    pub code: Code,
    /// The names of interpreted functions, by id.
    functions: BTreeMap<u32, Extension>,
    cgroups: FxHashMap<u64, OwnedRecord>,
    cgroup_sweeper: Sweeper<u64>,
}

impl Past {
    pub fn new(tracking: &Event) -> Self {
        Self {
            tracking: tracking.attr,
            facts: RecordBuf::new(tracking),
            unsettled: Vec::new(),
            settled: 0,
            tasks: Tasks::default(),
            code: Code::default(),
            functions: BTreeMap::new(),
            cgroups: FxHashMap::default(),
            cgroup_sweeper: Sweeper::default(),
        }
    }

    pub fn add(&mut self, records: &[u8]) {
        for item in items(records) {
            match item {
                Item::Record(RawRecord { kind, misc, body }) if LASTING.contains(&kind) => {
                    let time = SampleId::parse(body, &self.tracking).map_or(0, |at| at.time);
                    self.unsettled
                        .push((time, OwnedRecord { kind, misc, body: body.into(), order: 0 }));
                }
                Item::Record(_) => {}
                Item::Extension(extension) => match *extension {
                    Extension::Bpf(record) => self.code.describe(record),
                    Extension::Interpreted(InterpretedRecord::Function(ref function)) => {
                        self.functions.insert(function.id, *extension);
                    }
                    Extension::Interpreted(InterpretedRecord::Retired { below }) => {
                        self.functions = self.functions.split_off(&below);
                    }
                    Extension::Machine(MachineRecord::FollowedJitFiles(files)) => {
                        self.tasks.jit_files.insert(files.pid, (files, None));
                    }
                    // The last tells a reader up to where the file has what was dropped.
                    Extension::Machine(MachineRecord::JitMapText(text)) => {
                        if let Some((_, last)) = self.tasks.jit_files.get_mut(&text.pid) {
                            *last = Some(text);
                        }
                    }
                    start @ Extension::Timeline(TimelineRecord::Start(_)) => {
                        self.facts.extension(&start);
                    }
                    Extension::Machine(
                        MachineRecord::Started { .. } | MachineRecord::Off { .. },
                    )
                    | Extension::Timeline(_)
                    | Extension::Waits(WaitRecord::Times(_)) => {}
                    fact => self.facts.extension(&fact),
                },
            }
        }
    }

    /// Applies the records up to the time `until`, all of which must have been added.
    pub fn settle(&mut self, until: u64, now: u64) {
        self.unsettled.sort_by_key(|&(time, _)| time);
        let due = self.unsettled.partition_point(|&(time, _)| time <= until);
        for (time, mut kept) in self.unsettled.drain(..due) {
            self.settled += 1;
            kept.order = self.settled;
            self.tasks.sweep((time, now));
            match Record::parse(kept.raw()) {
                Ok(Record::Cgroup { id, .. }) => drop(self.cgroups.insert(id, kept)),
                Ok(Record::Ksymbol(_) | Record::BpfEvent(_)) => self.code.apply(kept),
                _ => self.tasks.apply(kept),
            }
        }
        self.cgroup_sweeper.sweep(&mut self.cgroups, (until, now), || {
            Some(Hierarchy::find().ok()?.walk().iter().map(|cgroup| cgroup.id).collect())
        });
    }

    /// Records that tell a reader all this.
    pub fn records(&self) -> RecordBuf {
        let mut out = self.facts.clone();
        self.tasks.write(&mut out);
        self.code.write(&mut out);
        self.functions.values().for_each(|function| out.extension(function));
        self.cgroups.values().for_each(|cgroup| out.raw(cgroup.raw()));
        self.unsettled.iter().for_each(|(_, kept)| out.raw(kept.raw()));
        out
    }
}
