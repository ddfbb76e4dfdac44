//! Puts records in time order.
//!
//! Each CPU's ring is in order, but the rings are written one after another. A writer ends each
//! pass over them with `FINISHED_ROUND`, after which nothing can come that is older than the
//! newest record of the pass before.

use std::sync::Arc;

use super::chunk::Chunk;
use crate::limits;
use crate::record::RawRecord;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub time: u64,
    pub task: u64,
    /// An index into the queue's chunks, or into those of the batch.
    pub chunk: u32,
    pub start: u32,
    pub size: u16,
    pub kind: u16,
    pub misc: u16,
    pub event: u16,
}

/// What the reader takes from a record while it has it in the processor's cache.
pub(super) struct Placed {
    pub event: usize,
    pub time: u64,
    /// The pid and the tid of a sample.
    pub task: u64,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: Vec<Entry>,
    chunks: Vec<Arc<Chunk>>,
    /// Bytes in `chunks`.
    held: usize,
    newest: u64,
    newest_of_last_round: u64,
    /// Records up to this time can be handed over.
    ready_until: Option<u64>,
    handed_until: u64,
    ignores_rounds: bool,
    out_of_order: u64,
}

impl Queue {
    #[inline]
    pub fn push(
        &mut self,
        chunk: &Arc<Chunk>,
        start: usize,
        record: RawRecord<'_>,
        Placed { event, time, task }: Placed,
    ) {
        if !self.chunks.last().is_some_and(|last| Arc::ptr_eq(last, chunk)) {
            self.held += chunk.bytes.len();
            self.chunks.push(chunk.clone());
        }
        self.out_of_order += u64::from(time != 0 && time < self.handed_until);
        self.newest = self.newest.max(time);
        self.entries.push(Entry {
            time,
            task,
            chunk: self.chunks.len() as u32 - 1,
            start: start as u32,
            size: record.size() as u16,
            kind: record.kind as u16,
            misc: record.misc,
            event: event as u16,
        });
    }

    pub fn finish_round(&mut self) {
        if !self.ignores_rounds {
            self.ready_until = Some(self.newest_of_last_round);
            self.newest_of_last_round = self.newest;
        }
    }

    /// A round in one file says nothing of the files beside it.
    pub fn ignore_rounds(&mut self) {
        (self.ignores_rounds, self.ready_until) = (true, None);
    }

    pub fn release_all(&mut self) {
        self.ready_until = Some(u64::MAX);
    }

    pub fn has_ready(&self) -> bool {
        self.ready_until.is_some() || self.is_full()
    }

    pub fn is_full(&self) -> bool {
        self.held + self.entries.len() * size_of::<Entry>() > limits::SORT_WINDOW_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn out_of_order(&self) -> u64 {
        self.out_of_order
    }

    /// The records that can be handed over, and the chunks that they are in.
    pub fn take_ready(&mut self) -> (Vec<Arc<Chunk>>, Vec<Entry>) {
        // A stable sort, which also finds the sorted runs that the rings left.
        self.entries.sort_by_key(|entry| entry.time);
        let mut count = self
            .ready_until
            .take()
            .map_or(0, |until| self.entries.partition_point(|e| e.time <= until));
        if self.is_full() {
            count = count.max(self.entries.len().div_ceil(2));
        }
        let waiting = self.entries.split_off(count);
        let ready = std::mem::replace(&mut self.entries, waiting);
        self.handed_until = self.handed_until.max(ready.last().map_or(0, |entry| entry.time));

        let all = std::mem::take(&mut self.chunks);
        let mut kept_as = vec![u32::MAX; all.len()];
        self.held = 0;
        for entry in &mut self.entries {
            let old = entry.chunk as usize;
            if kept_as[old] == u32::MAX {
                kept_as[old] = self.chunks.len() as u32;
                self.held += all[old].bytes.len();
                self.chunks.push(all[old].clone());
            }
            entry.chunk = kept_as[old];
        }
        (all, ready)
    }
}
