//! Samples in time order, each with all that it takes to resolve it, cut into parts for threads.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use super::locate::Spaces;
use crate::{ThreadId, Wait};

/// A part is long enough to be worth handing to a thread, and its results stay in the cache.
const PART_BYTES: usize = 64 << 10;
/// A file that marks no rounds comes in batches of hundreds of megabytes.
const MOST_SAMPLES: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Planned<'a> {
    pub body: &'a [u8],
    /// Where its record is in the file.
    pub offset: u64,
    pub event: u16,
    pub mode: u16,
    pub thread: ThreadId,
    pub spaces: u32,
    pub special: Option<NonZeroU32>,
}

/// What other records add to a sample.
pub(super) struct Special {
    pub event: usize,
    pub period: u64,
    pub wait: Option<Wait>,
    pub deferred: Option<Deferred>,
}

/// Copies, since the sample may have come in an earlier batch.
pub(super) struct Deferred {
    pub record: Vec<u8>,
    pub user_frames: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub samples: Vec<Planned<'a>>,
    spaces: Vec<Spaces>,
    specials: Vec<Special>,
    /// Where each part but the last ends in `samples`, and the bytes of the last.
    ends: Vec<usize>,
    bytes: usize,
    /// By pid and tid: what a task's samples have until the next record that is none.
    tasks: FxHashMap<(u32, u32), (ThreadId, u32)>,
}

impl<'a> Plan<'a> {
    pub fn with_room(records: usize) -> Self {
        Self { samples: Vec::with_capacity(records.min(MOST_SAMPLES)), ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, mut sample: Planned<'a>, special: Option<Special>) {
        if self.bytes >= PART_BYTES {
            self.ends.push(self.samples.len());
            self.bytes = 0;
        }
        if let Some(special) = special {
            self.bytes += special.deferred.as_ref().map_or(0, |deferred| deferred.record.len());
            self.specials.push(special);
            sample.special = NonZeroU32::new(self.specials.len() as u32);
        }
        self.bytes += sample.body.len();
        self.samples.push(sample);
    }

    pub fn add_spaces(&mut self, spaces: Spaces) -> u32 {
        self.spaces.push(spaces);
        self.spaces.len() as u32 - 1
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.samples.len().max(self.spaces.len()) >= MOST_SAMPLES
    }

    #[inline]
    pub fn known_task(&self, pid: u32, tid: u32) -> Option<(ThreadId, u32)> {
        self.tasks.get(&(pid, tid)).copied()
    }

    pub fn remember_task(&mut self, pid: u32, tid: u32, thread: ThreadId, spaces: u32) {
        self.tasks.insert((pid, tid), (thread, spaces));
    }

    pub fn forget_tasks(&mut self) {
        if !self.tasks.is_empty() {
            self.tasks = FxHashMap::default();
        }
    }

    #[inline]
    pub fn spaces(&self, sample: &Planned<'_>) -> &Spaces {
        &self.spaces[sample.spaces as usize]
    }

    #[inline]
    pub fn special(&self, sample: &Planned<'_>) -> Option<&Special> {
        self.specials.get(sample.special?.get() as usize - 1)
    }

    pub fn part_count(&self) -> usize {
        self.ends.len() + usize::from(!self.samples.is_empty())
    }

    /// The indexes of a part's samples.
    pub fn part(&self, number: usize) -> std::ops::Range<usize> {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        start..self.ends.get(number).copied().unwrap_or(self.samples.len())
    }
}
