//! Keeps the source of other people's programs out of a recording.
//!
//! A program's code, lines and BTF are held back until it has a sample or proves to be the
//! target's. Until then the recording has only its outline.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use perfdata::SampleId;
use perfdata::btf::Btf;
use perfdata::extension::{BpfBtf, BpfProgram, BpfRecord};
use perfdata::record::BpfEvent;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tail_slots::constant_slots;
use crate::source::Activity;

/// A program's last samples, and its loader's fork, can be read a round after its unload.
const LINGER_ROUNDS: u64 = 3;
/// A BTF can outlive its programs and get new ones, so what was written of it is remembered.
const MOST_IDLE_OBJECTS: usize = 4096;

/// What the kernel has said of programs since the last time.
#[derive(Default)]
pub struct Changes {
    pub records: Vec<BpfRecord>,
    /// Loads and unloads.
    pub events: Vec<(BpfEvent, SampleId)>,
    /// The programs that the target is known to have loaded, or to hold.
    pub of_target: Vec<u32>,
}

#[derive(Default)]
pub struct Selection {
    programs: FxHashMap<u32, Program>,
    objects: BTreeMap<u32, Object>,
    /// The threads that the target has started or lost. `/proc` has forgotten whose a loader was
    /// once it is an orphan, or gone.
    threads: FxHashMap<u32, Life>,
    round: u64,
    /// A program that the user asks about was loaded unnoticed, or has samples and no source.
    pub wants_copies: bool,
}

struct Life {
    span: Range<u64>,
    /// The round in which it was seen to end.
    ended: Option<u64>,
}

struct Program {
    /// Empty until its load is announced.
    life: Life,
    loader_tid: Option<u32>,
    addresses: Vec<Range<u64>>,
    btf_id: u32,
    held: Option<Box<BpfProgram>>,
    reason: Option<Reason>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    Target,
    Samples,
}

/// A BTF, which holds the text of every program of its object.
#[derive(Default)]
struct Object {
    /// `None` while no program uses it.
    data: Option<Vec<u8>>,
    /// The offsets of the lines' strings that may be written.
    strings: FxHashSet<u32>,
    /// The target loaded it.
    is_whole: bool,
}

impl Selection {
    /// Returns what is to be written. `activity` must be no newer than `changes`.
    pub fn select(&mut self, changes: Changes, activity: &Activity) -> Vec<BpfRecord> {
        self.follow_threads(activity);
        for (event, when) in changes.events {
            let round = self.round;
            let program = self.program(event.id);
            if event.unload {
                (program.life.span.end, program.life.ended) = (when.time, Some(round));
            } else {
                program.life = Life { span: when.time..u64::MAX, ended: None };
                program.loader_tid = Some(when.tid);
            }
        }
        let (mut new, mut others) = (Vec::new(), Vec::new());
        for record in changes.records {
            match record {
                BpfRecord::Btf(btf) => {
                    self.objects.entry(btf.id).or_default().data = Some(btf.data);
                }
                BpfRecord::Program(saved) => {
                    let program = self.program(saved.id);
                    program.addresses = saved.addresses().collect();
                    if saved.has_source() {
                        new.push(saved.id);
                        (program.btf_id, program.held) = (saved.btf_id, Some(saved));
                    } else {
                        others.push(BpfRecord::Program(saved));
                    }
                }
                other => others.push(other),
            }
        }
        for id in changes.of_target {
            self.program(id).reason = Some(Reason::Target);
        }
        self.find_reasons(activity);
        let mut records = self.release();
        let withheld = new.iter().filter_map(|id| self.programs.get(id)?.held.as_ref());
        records.extend(withheld.map(|held| {
            let tail_call_slots = constant_slots(&held.translated);
            BpfRecord::Program(Box::new(BpfProgram { tail_call_slots, ..held.withheld() }))
        }));
        records.extend(others);
        records
    }

    fn program(&mut self, id: u32) -> &mut Program {
        self.programs.entry(id).or_insert(Program {
            life: Life { span: 0..0, ended: Some(self.round) },
            loader_tid: None,
            addresses: Vec::new(),
            btf_id: 0,
            held: None,
            reason: None,
        })
    }

    /// The CPUs are read in turn, so an exit can come before its fork.
    fn follow_threads(&mut self, activity: &Activity) {
        let unknown = || Life { span: 0..u64::MAX, ended: None };
        for &(tid, time) in &activity.exits {
            let life = self.threads.entry(tid).or_insert_with(unknown);
            (life.span.end, life.ended) = (time, Some(self.round));
        }
        for &(tid, time) in &activity.forks {
            let life = self.threads.entry(tid).or_insert_with(unknown);
            if time > life.span.end {
                *life = unknown();
            }
            life.span.start = time;
        }
    }

    fn find_reasons(&mut self, activity: &Activity) {
        let mut open: Vec<_> =
            self.programs.values_mut().filter(|program| program.reason.is_none()).collect();
        let functions = open.iter().flat_map(|program| &program.addresses).cloned();
        let area = functions.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
        let (area, frames) = (area.unwrap_or_default(), activity.kernel_frames.iter());
        let mut frames: Vec<_> = frames.filter(|(address, _)| area.contains(address)).collect();
        frames.sort_unstable();
        for program in &mut open {
            let life = &program.life.span;
            // Memory is reused at once, so a sample at another time is another program's.
            let is_sampled = program.addresses.iter().any(|code| {
                let from = frames.partition_point(|(address, _)| *address < code.start);
                let inside = frames[from..].iter().take_while(|(address, _)| *address < code.end);
                inside.into_iter().any(|(_, time)| life.contains(time))
            });
            let loader = program.loader_tid.and_then(|tid| self.threads.get(&tid));
            if loader.is_some_and(|loader| loader.span.contains(&life.start)) {
                program.reason = Some(Reason::Target);
                self.wants_copies = true;
            } else if is_sampled {
                program.reason = Some(Reason::Samples);
                self.wants_copies |= program.held.is_none();
            }
        }
    }

    /// The programs that have a reason by now, after their BTF.
    fn release(&mut self) -> Vec<BpfRecord> {
        // A live reader drops a BTF with the last of its programs.
        let known_to_reader: FxHashSet<u32> = (self.programs.values())
            .filter(|program| program.held.is_none() && program.life.ended.is_none())
            .map(|program| program.btf_id)
            .collect();
        let (mut released, mut due) = (Vec::new(), BTreeSet::new());
        for program in self.programs.values_mut() {
            let Some(mut saved) = program.held.take_if(|_| program.reason.is_some()) else {
                continue;
            };
            saved.for_samples = program.reason == Some(Reason::Samples);
            if let Some(object) = self.objects.get_mut(&saved.btf_id) {
                let has_grown = object.allow(&saved);
                due.extend(
                    (has_grown || !known_to_reader.contains(&saved.btf_id)).then_some(saved.btf_id),
                );
            }
            released.push(saved);
        }
        released.sort_unstable_by_key(|saved| saved.id);
        let btfs = due.into_iter().filter_map(|id| {
            Some(BpfRecord::Btf(BpfBtf { id, data: self.objects.get(&id)?.allowed()? }))
        });
        btfs.chain(released.into_iter().map(BpfRecord::Program)).collect()
    }

    /// Forgets what can have no more samples.
    pub fn finish_round(&mut self) {
        self.round += 1;
        let lingers = |life: &Life| life.ended.is_none_or(|at| self.round - at <= LINGER_ROUNDS);
        self.threads.retain(|_, life| lingers(life));
        self.programs.retain(|_, program| lingers(&program.life));
        let used: FxHashSet<u32> = self.programs.values().map(|program| program.btf_id).collect();
        let mut excess = self.objects.len().saturating_sub(used.len() + MOST_IDLE_OBJECTS);
        self.objects.retain(|id, object| {
            if used.contains(id) {
                return true;
            }
            object.data = None;
            let is_oldest = excess > 0;
            excess = excess.saturating_sub(1);
            !is_oldest && (object.is_whole || !object.strings.is_empty())
        });
    }
}

impl Object {
    /// Returns whether more may be written than before.
    fn allow(&mut self, program: &BpfProgram) -> bool {
        let before = (self.is_whole, self.strings.len());
        self.is_whole |= !program.for_samples;
        if !self.is_whole {
            self.strings.extend(program.line_strings());
        }
        before != (self.is_whole, self.strings.len())
    }

    fn allowed(&self) -> Option<Vec<u8>> {
        let data = self.data.as_ref()?;
        match self.is_whole {
            true => Some(data.clone()),
            false => Btf::with_lines(data, self.strings.iter().copied()).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use perfdata::extension::{BpfFunction, BpfLine};

    use super::*;

    const LOADER: u32 = 70;

    /// Its line is "line ID", in a BTF that it shares with the others.
    fn load(changes: &mut Changes, id: u32, address: u64, time: u64) {
        let strings = b"\0line 1\0line 2\0line 3\0";
        let header = [0x1_eb9f, 24, 0, 0, 0, strings.len() as u32].map(u32::to_le_bytes);
        let data = [header.as_flattened(), strings].concat();
        changes.records.push(BpfRecord::Btf(BpfBtf { id: 9, data }));
        changes.records.push(BpfRecord::Program(Box::new(BpfProgram {
            id,
            btf_id: 9,
            code: vec![0xc3],
            functions: vec![BpfFunction { address, len: 16, ..Default::default() }],
            lines: vec![BpfLine { text: 7 * id - 6, ..Default::default() }],
            ..Default::default()
        })));
        announce(changes, id, false, time);
    }

    fn announce(changes: &mut Changes, id: u32, unload: bool, time: u64) {
        let when = SampleId { tid: LOADER, time, ..Default::default() };
        changes.events.push((BpfEvent { unload, id, tag: [0; 8] }, when));
    }

    /// The programs that are written with their code, and those whose text is.
    fn written(records: &[BpfRecord]) -> (Vec<u32>, Vec<u32>) {
        let (mut code, mut text) = (Vec::new(), Vec::new());
        for record in records {
            match record {
                BpfRecord::Program(program) if program.has_source() => code.push(program.id),
                BpfRecord::Btf(btf) => {
                    let all = String::from_utf8_lossy(&btf.data);
                    text = (1..=3).filter(|id| all.contains(&format!("line {id}"))).collect();
                }
                _ => {}
            }
        }
        (code, text)
    }

    fn sample(address: u64, time: u64) -> Activity {
        Activity { kernel_frames: vec![(address, time)], ..Default::default() }
    }

    #[test]
    fn a_sample_frees_only_the_program_that_was_at_its_address_then() {
        let (mut selection, mut changes) = (Selection::default(), Changes::default());
        load(&mut changes, 1, 0x100, 10);
        announce(&mut changes, 1, true, 20);
        load(&mut changes, 2, 0x100, 30);
        load(&mut changes, 3, 0x110, 30);
        let outlines = selection.select(changes, &Activity::default());
        assert_eq!((outlines.len(), written(&outlines)), (3, (vec![], vec![])));
        selection.finish_round();
        let late = selection.select(Changes::default(), &sample(0x10f, 15));
        assert_eq!(written(&late), (vec![1], vec![1]));

        (0..=LINGER_ROUNDS).for_each(|_| selection.finish_round());
        assert_eq!(selection.programs.len(), 2);
        // The new BTF replaces the old, so it has the first program's text too.
        let later = selection.select(Changes::default(), &sample(0x110, 40));
        assert_eq!(written(&later), (vec![3], vec![1, 3]));
        assert!(!selection.wants_copies);
    }

    #[test]
    fn a_loader_is_the_targets_from_its_fork_to_its_exit() {
        let (mut selection, mut changes) = (Selection::default(), Changes::default());
        load(&mut changes, 1, 0x100, 10);
        load(&mut changes, 2, 0x200, 30);
        load(&mut changes, 3, 0x300, 50);
        selection.select(changes, &Activity::default());
        let (forks, exits) = (vec![(LOADER, 20)], vec![(LOADER, 40)]);
        let activity = Activity { forks, exits, ..Default::default() };
        assert_eq!(written(&selection.select(Changes::default(), &activity)).0, [2]);
    }
}
