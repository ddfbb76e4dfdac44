//! What the ids of threads and locations stand for. Any thread can add to them.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hashbrown::HashTable;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use symbols::Symbol;

use crate::{CodeKind, Frame, Location, LocationId, Marker, Module};

/// So many parts of a table have a lock of their own.
const SHARDS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub(crate) u32);

impl ThreadId {
    /// Ids count up from 0, so a vector can hold something for each.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A thread under one name. It gets a new id when it is renamed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
    /// The same under each of its names, and different for a later thread with the same tid.
    pub life: u64,
}

/// The code that one symbol or one unwind entry bounds.
pub(crate) struct Extent {
    pub symbol: Symbol,
    /// See [`Frame::stripped`].
    pub stripped: bool,
}

struct Known {
    location: Location,
    /// 0 until it is looked up, and then one more than its index in [`Ids::extents`].
    extent: AtomicU32,
    /// Likewise, for [`Ids::frames`].
    frames: AtomicU32,
}

/// With its hash beside each id, a table grows without reading a location.
type LocationTable = HashTable<(u32, LocationId)>;
/// A name is known by its address in memory, which [`Ids::extents`] keeps from being reused.
type ExtentTable = FxHashMap<(usize, u64, u64), usize>;

#[derive(Default)]
#[repr(align(64))]
struct Shard<Table>(Mutex<Table>);

/// A live view starts new ids for each interval, and keeps those of the one that it shows.
pub struct Ids {
    threads: boxcar::Vec<Thread>,
    locations: boxcar::Vec<Known>,
    shards: Box<[Shard<LocationTable>; SHARDS]>,
    /// Random, so that no file can pile its addresses on one hash.
    spread: u64,
    /// The first stands for code that nothing bounds.
    extents: boxcar::Vec<Option<Extent>>,
    extent_indexes: Box<[Shard<ExtentTable>; SHARDS]>,
    frames: boxcar::Vec<Box<[Frame]>>,
    /// By name.
    markers: Mutex<FxHashMap<String, LocationId>>,
}

impl Default for Ids {
    fn default() -> Self {
        Self {
            threads: boxcar::Vec::new(),
            locations: boxcar::Vec::new(),
            shards: Box::new(std::array::from_fn(|_| Shard::default())),
            spread: RandomState::new().hash_one(0) | 1,
            extents: boxcar::vec![None],
            extent_indexes: Box::new(std::array::from_fn(|_| Shard::default())),
            frames: boxcar::Vec::new(),
            markers: Mutex::default(),
        }
    }
}

impl Ids {
    #[inline]
    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }

    /// In the order of their ids.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.iter().map(|(_, thread)| thread)
    }

    pub fn thread_count(&self) -> usize {
        self.threads.count()
    }

    pub(crate) fn add_thread(&self, thread: Thread) -> ThreadId {
        ThreadId(self.threads.push(thread) as u32)
    }

    #[inline]
    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.index()].location
    }

    pub fn locations(&self) -> impl Iterator<Item = (LocationId, &Location)> {
        self.locations.iter().map(|(index, known)| (LocationId(index as u32), &known.location))
    }

    pub fn location_count(&self) -> usize {
        self.locations.count()
    }

    pub(crate) fn intern(&self, module: &Arc<Module>, offset: u64, is_return: bool) -> LocationId {
        // A module is known by its address in memory, which `locations` keeps from being reused.
        let key = (Arc::as_ptr(module).addr() | usize::from(is_return), offset);
        let mixed = FxBuildHasher.hash_one(key).wrapping_mul(self.spread);
        let (hash, shard) = ((mixed >> 32) as u32, (mixed >> 26) as usize % SHARDS);
        let is_same = |&(known, id): &(u32, LocationId)| {
            known == hash && {
                let it = self.location(id);
                Arc::ptr_eq(&it.module, module) && (it.offset, it.is_return) == (offset, is_return)
            }
        };
        let add = || {
            let location = Location { module: module.clone(), offset, is_return };
            let known = Known { location, extent: 0.into(), frames: 0.into() };
            (hash, LocationId(self.locations.push(known) as u32))
        };
        let mut table = self.shards[shard].0.lock();
        table.entry(widened(hash), is_same, |it| widened(it.0)).or_insert_with(add).get().1
    }

    pub(crate) fn marker(&self, marker: Marker<'_>) -> LocationId {
        let (name, mut known) = (marker.name(), self.markers.lock());
        known.get(&*name).copied().unwrap_or_else(|| {
            let id =
                self.intern(&Module::named(CodeKind::Incomplete, &name, &name, None), 0, false);
            known.insert(name.into(), id);
            id
        })
    }

    /// Calls `find` unless the location has been looked up before.
    #[inline]
    pub(crate) fn extent(
        &self,
        id: LocationId,
        find: impl FnOnce() -> Option<Extent>,
    ) -> Option<&Extent> {
        let index = remembered(&self.locations[id.index()].extent, || {
            let Some(extent) = find() else { return 0 };
            let Symbol { name, start, len } = &extent.symbol;
            let key = (Arc::as_ptr(name).addr(), *start, *len);
            let mut indexes = self.extent_indexes[(*start >> 6) as usize % SHARDS].0.lock();
            *indexes.entry(key).or_insert_with(|| self.extents.push(Some(extent)))
        });
        self.extents[index].as_ref()
    }

    /// Calls `find` unless the location has been looked up before.
    #[inline]
    pub(crate) fn frames(&self, id: LocationId, find: impl FnOnce() -> Box<[Frame]>) -> &[Frame] {
        &self.frames[remembered(&self.locations[id.index()].frames, || self.frames.push(find()))]
    }

    pub(crate) fn programs(&self) -> impl Iterator<Item = u32> {
        self.locations().filter_map(|(_, location)| location.module.program())
    }
}

/// A table takes a place from the lowest bits of a hash, and a tag from the highest.
#[inline]
pub(crate) fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Two threads may both call `find`, and get equal answers.
#[inline]
fn remembered(cell: &AtomicU32, find: impl FnOnce() -> usize) -> usize {
    (cell.load(Ordering::Acquire) as usize).checked_sub(1).unwrap_or_else(|| {
        let index = find();
        cell.store(index as u32 + 1, Ordering::Release);
        index
    })
}
