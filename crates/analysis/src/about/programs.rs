//! What a recording says of its BPF programs, apart from their code.

use std::any::{Any, TypeId};
use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use perfdata::extension::{BpfAttachment, BpfMap, BpfRecord, BpfStats};
use perfdata::record::BpfEvent;
use rustc_hash::{FxHashMap, FxHashSet};
use symbols::bpf::BpfImages;

use crate::Thread;

#[derive(Default)]
pub struct Programs {
    pub(crate) lives: FxHashMap<u32, Life>,
    pub(crate) maps: FxHashMap<u32, BpfMap>,
    /// For each tail-call table, every slot and program that was seen in it.
    pub(crate) tables: FxHashMap<u32, BTreeSet<(u32, u32)>>,
    /// As `CATEGORY:NAME`: what perf events without a program were seen to listen to.
    pub(crate) trace_events: BTreeSet<String>,
    /// If set, only these programs have their tag in their name.
    pub(crate) comparable_names: OnceLock<FxHashSet<Arc<str>>>,
    derived: Mutex<Derived>,
}

/// What was worked out from the rest, by its type and by the program that it is about.
type Derived = FxHashMap<(TypeId, Option<u32>), Arc<dyn Any + Send + Sync>>;

#[derive(Default)]
pub(crate) struct Life {
    pub announced: bool,
    pub unloaded: bool,
    /// It was gone when history was last forgotten, and is kept only for a view of that time.
    past: bool,
    /// How often history was forgotten while the kernel had not announced it.
    unannounced_for: u8,
    loader: Option<Loader>,
    pub attachments: BTreeSet<BpfAttachment>,
    pub stats: Option<BpfStats>,
    /// The statistics when history was last forgotten.
    pub forgotten_stats: Option<BpfStats>,
}

/// The process that loaded a program.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loader {
    pub comm: Arc<str>,
    /// 0 if it is outside the recorder's pid namespace.
    pub pid: u32,
    /// The program is older than the recording, and this process only holds it open.
    pub inferred: bool,
}

impl fmt::Display for Loader {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = if self.inferred { " (holder)" } else { "" };
        write!(out, "{}[{}]{held}", self.comm, self.pid)
    }
}

impl Programs {
    pub fn loader(&self, id: u32) -> Option<&Loader> {
        self.lives.get(&id)?.loader.as_ref()
    }

    /// Every place that the program was seen attached to.
    pub fn attachments(&self, id: u32) -> impl Iterator<Item = &BpfAttachment> {
        self.lives.get(&id).into_iter().flat_map(|life| &life.attachments)
    }

    /// What `find` works out about one program, or about all. It is kept until that program is
    /// recorded again, or until the next fact about any.
    pub(crate) fn derived<T: Any + Send + Sync>(
        &self,
        program: Option<u32>,
        find: impl FnOnce() -> T,
    ) -> Arc<T> {
        let key = (TypeId::of::<T>(), program);
        let known = self.derived.lock().get(&key).cloned();
        let known = known.unwrap_or_else(|| {
            let found = Arc::new(find());
            self.derived.lock().entry(key).or_insert(found).clone()
        });
        known.downcast().expect("its type is part of the key")
    }

    pub(crate) fn is_past(&self, id: u32) -> bool {
        self.lives.get(&id).is_some_and(|life| life.past)
    }

    /// Comes ahead of the timed records that it belongs to.
    pub(crate) fn add_record(&mut self, record: BpfRecord, images: &mut BpfImages) {
        let reloaded =
            if let BpfRecord::Program(program) = &record { Some(program.id) } else { None };
        self.derived.get_mut().retain(|&(_, id), _| id.is_some() && id != reloaded);
        match record {
            BpfRecord::Program(program) => {
                self.life(program.id);
                images.add_program(*program);
            }
            BpfRecord::Btf(btf) => images.add_btf(btf),
            BpfRecord::Map(map) => drop(self.maps.insert(map.id, map)),
            BpfRecord::Attachment(attachment) => {
                self.life(attachment.program).attachments.insert(attachment);
            }
            BpfRecord::Loader(found) => {
                let known = &mut self.life(found.program).loader;
                if !found.comm.is_empty() && (known.is_none() || !found.inferred) {
                    let comm = found.comm.into();
                    *known = Some(Loader { comm, pid: found.pid, inferred: found.inferred });
                }
            }
            BpfRecord::TailCall(call) if call.program != 0 => {
                self.tables.entry(call.map).or_default().insert((call.slot, call.program));
            }
            BpfRecord::Stats(all) => {
                all.into_iter().for_each(|stats| self.life(stats.program).stats = Some(stats));
            }
            BpfRecord::TraceEvent(name) => drop(self.trace_events.insert(name)),
            BpfRecord::TailCall(_) | BpfRecord::Totals(_) => {}
        }
    }

    /// A load or an unload, in time order. `time` is 0 for a program that was there at the start.
    pub(crate) fn add_event(&mut self, event: &BpfEvent, time: u64, cause: &Thread) {
        let life = self.life(event.id);
        life.announced = true;
        life.unloaded = event.unload;
        // A record that the recorder made up names no process.
        let is_real = !event.unload && time != 0 && cause.pid as i32 > 0;
        if is_real && life.loader.as_ref().is_none_or(|loader| loader.inferred) {
            life.loader =
                Some(Loader { comm: cause.comm.clone(), pid: cause.pid, inferred: false });
        }
    }

    /// Drops the programs that are unloaded and not `kept`, and starts the statistics of the others anew.
    pub(crate) fn forget_history(&mut self, images: &mut BpfImages, kept: &FxHashSet<u32>) {
        self.lives.retain(|&id, life| {
            life.forgotten_stats = life.stats;
            // Facts may come a little before the load, and long after the unload.
            life.unannounced_for =
                if life.announced { 0 } else { life.unannounced_for.saturating_add(1) };
            life.past = life.unloaded || life.unannounced_for > 3;
            let is_gone = life.past && !kept.contains(&id);
            if is_gone {
                images.forget(id);
            }
            !is_gone
        });
        let used: FxHashSet<u32> =
            images.programs().flat_map(|program| program.map_ids.iter().copied()).collect();
        self.maps.retain(|id, _| used.contains(id));
        self.derived
            .get_mut()
            .retain(|(_, id), _| id.is_some_and(|id| self.lives.contains_key(&id)));
        self.tables.retain(|id, slots| {
            slots.retain(|(_, program)| self.lives.contains_key(program));
            used.contains(id)
        });
    }

    fn life(&mut self, id: u32) -> &mut Life {
        self.lives.entry(id).or_default()
    }
}

#[cfg(test)]
mod tests {
    use perfdata::extension::{BpfBtf, BpfProgram, BpfTailCall};

    use super::*;

    /// One that has a BTF and a tail-call table of its own.
    fn load_and_unload(programs: &mut Programs, images: &mut BpfImages, id: u32) {
        let program = BpfProgram { id, btf_id: id, map_ids: vec![id], ..Default::default() };
        for record in [
            BpfRecord::Btf(BpfBtf { id, data: Vec::new() }),
            BpfRecord::Map(BpfMap { id, ..Default::default() }),
            BpfRecord::Program(Box::new(program)),
            BpfRecord::TailCall(BpfTailCall { map: id, slot: 0, program: id, time: 1 }),
        ] {
            programs.add_record(record, images);
        }
        (programs.life(id).announced, programs.life(id).unloaded) = (true, true);
    }

    #[test]
    fn a_live_view_keeps_only_the_ended_programs_that_it_shows() {
        let (mut programs, mut images) = (Programs::default(), BpfImages::default());
        for id in 1..100 {
            load_and_unload(&mut programs, &mut images, id);
            programs.forget_history(&mut images, &FxHashSet::from_iter([7]));
        }
        let sizes = |it: &Programs| [it.lives.len(), it.maps.len(), it.tables.len()];
        assert_eq!((sizes(&programs), images.programs().count()), ([1; 3], 1));
        assert!(programs.is_past(7));
        programs.forget_history(&mut images, &FxHashSet::default());
        assert_eq!((sizes(&programs), images.programs().count()), ([0; 3], 0));
    }
}
