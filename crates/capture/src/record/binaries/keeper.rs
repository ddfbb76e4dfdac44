//! Holds the mapped files open, and has those that are sampled read and copied.

use std::fs::File;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use binary::{BuildId, Folder, VDSO};
use perfdata::extension::{FileContent, FileStamp};
use perfdata::record::Mmap;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::Resource;

use super::held::Held;
use super::sampled::{Change, Sampled};
use crate::record::cache::{Cache, add_vdso};
use crate::sys::procfs;

/// Beyond this many, or an eighth of our descriptors, a file is copied as if it were sampled.
const MOST_HELD: u64 = 8192;
const MOST_SAVED_REMEMBERED: usize = 1 << 16;
/// The most bytes and files that are set aside. Processes older than the recording get half.
const MOST_ASIDE: (u64, usize) = (128 << 20, 128);
/// A package manager replaces a file by renaming, which leaves an open one as it was.
const PACKAGED: [&[u8]; 7] =
    [b"/usr/lib", b"/usr/bin/", b"/usr/sbin/", b"/lib", b"/bin/", b"/sbin/", b"/nix/store/"];
const LONGEST_WAIT: Duration = Duration::from_secs(1);

type Keyed = (u64, FileStamp);

pub struct Keeper {
    pub sampled: Sampled<Held>,
    copies: bool,
    vdso: &'static [u8],
    held: FxHashMap<u64, Weak<Held>>,
    most_held: usize,
    /// With their sizes. They stay for the next run of a short-lived program.
    aside: FxHashMap<u64, (u64, Arc<Held>)>,
    saved: FxHashSet<u64>,
    /// How many stamps are still to come.
    awaited: usize,
    stamps: (Sender<Keyed>, Receiver<Keyed>),
}

impl Keeper {
    pub fn new(copies: bool, vdso: &'static [u8]) -> Self {
        let descriptors = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            sampled: Sampled::new(),
            copies,
            vdso,
            held: FxHashMap::default(),
            most_held: MOST_HELD.min(descriptors / 8) as usize,
            aside: FxHashMap::default(),
            saved: FxHashSet::default(),
            awaited: 0,
            stamps: mpsc::channel(),
        }
    }

    pub fn content(&self, key: u64) -> Option<FileContent> {
        self.held.get(&key)?.upgrade()?.content()
    }

    pub fn needs(&self, key: u64) -> bool {
        !self.saved.contains(&key) && self.held.get(&key).is_none_or(|it| it.strong_count() == 0)
    }

    /// Holds the file, at least while this mapping lasts. The vDSO has none.
    pub fn hold(
        &mut self,
        (key, stamp): Keyed,
        file: Option<File>,
        (mmap, time): (&Mmap<'_>, u64),
        cache: &Cache,
    ) {
        let is_packaged = file.is_none() || PACKAGED.iter().any(|it| mmap.path.starts_with(it));
        let held = Arc::new(match file {
            Some(file) => Held::new(key, stamp, file, self.copies.then_some(mmap.tid)),
            None => Held::without_files(key, stamp),
        });
        if self.held.len() >= self.most_held {
            self.held.retain(|_, held| held.strong_count() > 0);
        }
        if self.held.len() >= self.most_held {
            return self.save(held, cache);
        }
        self.held.insert(key, Arc::downgrade(&held));
        if self.copies && !is_packaged {
            self.set_aside(&held, if time == 0 { 2 } else { 1 }, cache);
        }
        self.mapped(Some(key), mmap, time);
    }

    fn set_aside(&mut self, held: &Arc<Held>, share: usize, cache: &Cache) {
        let bytes = self.aside.values().fold(held.len(), |sum, it| sum.saturating_add(it.0));
        if bytes > MOST_ASIDE.0 / share as u64 || self.aside.len() >= MOST_ASIDE.1 / share {
            return;
        }
        self.aside.insert(held.key, (held.len(), held.clone()));
        let held = held.clone();
        cache.run(move |root| {
            // A failure is told only if the file turns out to be needed.
            root.and_then(|root| Folder::open(root).ok()).inspect(|root| held.set_aside(root));
            Ok(())
        });
    }

    pub fn mapped(&mut self, key: Option<u64>, mmap: &Mmap<'_>, time: u64) {
        let held = key.and_then(|key| self.held.get(&key)?.upgrade());
        let range = mmap.start..mmap.start.saturating_add(mmap.len);
        self.sampled.change(time, mmap.pid, Change::Map(range, held));
    }

    /// Saves what the samples have touched. Every record up to the time `until` must have come.
    pub fn look_up(&mut self, until: u64, cache: &Cache) {
        let mut touched = Vec::new();
        self.sampled.look_up(until, |held| {
            touched.extend(self.held.remove(&held.key).map(|_| held.clone()));
        });
        touched.sort_by_key(|held| held.stamp.len);
        touched.into_iter().for_each(|held| self.save(held, cache));
    }

    pub fn end_round(&mut self, time: u64) {
        self.sampled.end_round(time, |pid| !procfs::is_gone(pid));
    }

    fn save(&mut self, held: Arc<Held>, cache: &Cache) {
        if self.saved.len() >= MOST_SAVED_REMEMBERED {
            self.saved.clear();
        }
        self.saved.insert(held.key);
        self.aside.remove(&held.key);
        if held.stamp.path == VDSO {
            let (id, image) = (BuildId::recorded(&held.stamp.build_id), self.vdso);
            return cache.run(move |root| match (root, id) {
                (Some(root), Some(id)) => add_vdso(&Folder::open(root)?, &id, image),
                _ => Ok(()),
            });
        }
        self.awaited += 1;
        let stamps = self.stamps.0.clone();
        cache.run(move |root| held.save(root, |stamp| drop(stamps.send((held.key, stamp)))));
    }

    /// The stamps of the files that have been read.
    pub fn take_stamps(&mut self, wait: bool) -> Vec<Keyed> {
        let end = Instant::now() + if wait { LONGEST_WAIT } else { Duration::ZERO };
        let next =
            || self.stamps.1.recv_timeout(end.saturating_duration_since(Instant::now())).ok();
        let stamps: Vec<_> = std::iter::from_fn(next).take(self.awaited).collect();
        self.awaited -= stamps.len();
        stamps
    }

    pub fn awaits_stamps(&self) -> bool {
        self.awaited > 0
    }
}
