//! The cgroups that one watcher counts, as they come and go.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::{FxHashMap, FxHashSet};

use super::hub::Locked;
use super::member::Member;
use super::objects::entries;
use super::skeleton::types::{answer, cgroup_entry, cgroup_key, command, counts};
use crate::counters::{Error, Request};
use crate::sys::cgroup::{Cgroup, Hierarchy};
use crate::sys::{Cause, Plain};

/// Stands for the CPU in the key of a cgroup's main entry.
pub const ALL_CPUS: u32 = u32::MAX;
/// How many cgroups may be born before we look for those that have gone.
const BIRTHS_A_SWEEP: usize = 256;

// SAFETY: it holds only integers.
unsafe impl Plain for cgroup_key {}
// SAFETY: it holds only integers.
unsafe impl Plain for cgroup_entry {}

pub struct Followed {
    hierarchy: Hierarchy,
    /// Every cgroup, since a new one is known only by its parent and the last part of its name.
    known: FxHashMap<u64, Cgroup>,
    /// The name of each that we count.
    pub counted: BTreeMap<u64, String>,
    /// These have our bit until we get the lock.
    unwanted: FxHashSet<u64>,
    births_seen: u64,
    births_since_sweep: usize,
}

impl Followed {
    pub fn start(member: &Member, locked: &Locked, request: &Request) -> Result<Self, Error> {
        let hierarchy = Hierarchy::find()?;
        let births_seen = member.hub.cgroups_born().load(SeqCst);
        member.hub.count_cgroups().fetch_or(member.mask(), SeqCst);
        let (mut known, mut counted) = (FxHashMap::default(), BTreeMap::new());
        for cgroup in hierarchy.walk() {
            if request.wants_any_in(Some(&cgroup.name)) {
                let claim = command::COMMAND_CLAIM_CGROUP;
                if member.objects.change(locked, claim, cgroup.id, member.mask())?
                    == answer::ANSWER_FAILED.0
                {
                    let room = member.objects.cgroups.max_entries();
                    let detail = format!("the shared counters have room for {room} cgroups");
                    return Err(Cause::new(detail, "choose fewer").into());
                }
                counted.insert(cgroup.id, cgroup.name.clone());
            }
            known.insert(cgroup.id, cgroup);
        }
        let unwanted = FxHashSet::default();
        Ok(Self { hierarchy, known, counted, unwanted, births_seen, births_since_sweep: 0 })
    }

    /// Names the cgroups that were made since the last call. Each has counted from its birth.
    pub fn adopt(&mut self, member: &Member, request: &Request) -> io::Result<()> {
        let births = member.hub.cgroups_born().load(SeqCst);
        if std::mem::replace(&mut self.births_seen, births) == births {
            return Ok(());
        }
        let is_new = |(key, entry): &(cgroup_key, cgroup_entry)| {
            entry.mask & member.mask() != 0
                && !self.counted.contains_key(&key.id)
                && !self.unwanted.contains(&key.id)
        };
        let mut born: Vec<_> = member.cgroup_entries()?.filter(is_new).collect();
        // Ids grow, so parents come first.
        born.sort_by_key(|(key, _)| key.id);
        self.births_since_sweep += born.len();
        for (cgroup_key { id, .. }, entry) in born {
            if !self.known.contains_key(&entry.parent) {
                // The scan passed its parent's place before that was born, or it is outside our mount.
                self.known
                    .extend(self.hierarchy.walk().into_iter().map(|cgroup| (cgroup.id, cgroup)));
            }
            let name = entry.name.split(|&byte| byte == 0).next().unwrap_or_default();
            let parent = self.known.get(&entry.parent);
            let cgroup = parent.map(|parent| self.hierarchy.child(parent, name, id));
            match &cgroup {
                Some(cgroup) if request.wants_any_in(Some(&cgroup.name)) => {
                    self.counted.insert(id, cgroup.name.clone());
                }
                _ => _ = self.unwanted.insert(id),
            }
            self.known.extend(cgroup.map(|cgroup| (id, cgroup)));
        }
        Ok(())
    }

    pub fn is_due_a_sweep(&self) -> bool {
        self.births_since_sweep >= BIRTHS_A_SWEEP
    }

    pub fn removed(&mut self, member: &Member, request: &Request) -> io::Result<Vec<u64>> {
        self.adopt(member, request)?;
        let is_gone = |cgroup: &&Cgroup| match fs::metadata(&cgroup.path) {
            Ok(folder) => folder.ino() != cgroup.id,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        let removed = self.known.values().filter(is_gone).map(|cgroup| cgroup.id).collect();
        // Their last children need their names.
        self.adopt(member, request)?;
        Ok(removed)
    }

    pub fn forget(&mut self, removed: &[u64]) {
        self.births_since_sweep = 0;
        for id in removed {
            self.known.remove(id);
            self.unwanted.extend(self.counted.remove(id).map(|_| id));
        }
    }

    pub fn has_unwanted(&self) -> bool {
        !self.unwanted.is_empty()
    }

    pub fn release_unwanted(&mut self, member: &Member, locked: &Locked) -> io::Result<()> {
        let unwanted = std::mem::take(&mut self.unwanted);
        member.release_cgroups(locked, member.mask(), |id| unwanted.contains(&id))
    }
}

impl Member {
    fn cgroup_entries(&self) -> io::Result<impl Iterator<Item = (cgroup_key, cgroup_entry)>> {
        Ok(entries(&self.objects.cgroups)?.filter_map(|(key, entry)| {
            Some((cgroup_key::take(&mut &key[..])?, cgroup_entry::take(&mut &entry[..])?))
        }))
    }

    /// `None` until it has run on that CPU.
    pub fn cgroup_counts(&self, id: u64, cpu: u32) -> Result<Option<counts>, Error> {
        let entry = self.objects.cgroups.lookup(&key(id, cpu.into()), MapFlags::ANY)?;
        Ok(entry.and_then(|entry| Some(cgroup_entry::take(&mut &entry[..])?.counts)))
    }

    /// Takes the `leaving` watchers off the `chosen` cgroups, and deletes those left with none.
    pub fn release_cgroups(
        &self,
        locked: &Locked,
        leaving: u64,
        chosen: impl Fn(u64) -> bool,
    ) -> io::Result<()> {
        let (mut kept, mut keys) = (FxHashSet::default(), Vec::new());
        for (key, entry) in self.cgroup_entries()?.collect::<Vec<_>>() {
            let is_main = key.cpu == u64::from(ALL_CPUS);
            let release = command::COMMAND_RELEASE_CGROUP;
            let released = is_main
                && entry.mask & leaving != 0
                && chosen(key.id)
                && self.objects.change(locked, release, key.id, leaving)? == 0;
            if is_main && !released {
                kept.insert(key.id);
            }
            keys.push(key);
        }
        for cgroup_key { id, cpu } in keys.into_iter().filter(|key| !kept.contains(&key.id)) {
            // The scan can miss the main entry of a cgroup that was born during it.
            if cpu == u64::from(ALL_CPUS) || !self.is_watched(id) {
                let _ = self.objects.cgroups.delete(&key(id, cpu));
            }
        }
        Ok(())
    }

    fn is_watched(&self, id: u64) -> bool {
        let entry = self.objects.cgroups.lookup(&key(id, ALL_CPUS.into()), MapFlags::ANY);
        let entry = entry.ok().flatten().and_then(|entry| cgroup_entry::take(&mut &entry[..]));
        entry.is_some_and(|entry| entry.mask != 0)
    }
}

fn key(id: u64, cpu: u64) -> Vec<u8> {
    [id.to_ne_bytes(), cpu.to_ne_bytes()].concat()
}
