//! Sums the rows of a profile into the entries of a report.

use std::cmp::Reverse;
use std::hint::black_box;
use std::num::NonZeroU64;

use analysis::{LocationId, Profile, Recording, Row, ThreadId, Total, UNKNOWN, slot};
use rustc_hash::FxHashMap;

use super::callers::Callers;
use super::keys::{self, Key};
use super::layout::Layout;
use super::numbered::Numbered;
use super::places::Places;
use super::section::{Entry, Example, Section};
use super::wall::Waited;

/// Rows are summed this many at a time, so that their misses of the processor's cache overlap.
const ROWS_AT_ONCE: usize = 32;
/// So many events have tables with a slot for each location of the recording.
const DENSE_TABLES: usize = 4;
const NO_ENTRY: (u32, u32) = (u32::MAX, u32::MAX);

/// An entry is a group, which the keys of a whole row decide, and a place, which those of a frame do.
#[derive(Default)]
pub struct Table {
    groups: Numbered,
    places: Places,
    group_of_thread: FxHashMap<(ThreadId, u32, u64), u32>,
    sums: Vec<Sum>,
    /// By place. Most places have one entry, and the others are in `later_numbers`.
    numbers: Vec<Numbers>,
    later_numbers: FxHashMap<(u32, u32), u32>,
    /// By [`Places::index`]: the samples of [`Table::add_leaf`] that are not in `sums` yet.
    unsummed: Vec<Option<Unsummed>>,
    visits: u64,
    matched: Total,
}

struct Sum {
    group: u32,
    place: u32,
    own: Total,
    whole: Total,
    /// A recursive function counts once for each stack.
    last_visit: u64,
    example: Example,
    waited: Option<Box<Waited>>,
}

/// The first and the last group that a place was seen in, each with the number of its entry.
struct Numbers {
    first: (u32, u32),
    last: (u32, u32),
}

impl Default for Numbers {
    fn default() -> Self {
        Self { first: NO_ENTRY, last: NO_ENTRY }
    }
}

/// Samples of one location and one group.
#[derive(Clone, Copy)]
struct Unsummed {
    group: u32,
    number: u32,
    samples: NonZeroU64,
    period: u64,
}

impl Unsummed {
    fn add_to(self, sums: &mut [Sum]) {
        let sum = &mut sums[self.number as usize];
        sum.own.add(self.samples.get(), self.period);
        sum.whole.add(self.samples.get(), self.period);
    }
}

impl Table {
    pub fn for_event(event: usize) -> Self {
        let places = if event < DENSE_TABLES { Places::default() } else { Places::sparse() };
        Self { places, ..Self::default() }
    }

    pub fn add_rows<'a>(
        &mut self,
        layout: &Layout,
        recording: &Recording,
        profile: &Profile,
        mut rows: impl Iterator<Item = &'a Row> + Clone,
    ) {
        while rows.clone().next().is_some() {
            self.expect_rows(layout, profile, rows.clone().take(ROWS_AT_ONCE));
            let next = rows.by_ref().take(ROWS_AT_ONCE);
            next.for_each(|row| self.add(layout, recording, profile, row));
        }
    }

    /// Brings the sums of each stack's two ends into the processor's cache. Those between are
    /// mostly there.
    fn expect_rows<'a>(
        &self,
        layout: &Layout,
        profile: &Profile,
        rows: impl Iterator<Item = &'a Row>,
    ) {
        let mut found = [0; 2 * ROWS_AT_ONCE];
        for (row, ends) in rows.zip(found.as_chunks_mut().0) {
            let stack = layout.stack(profile, row);
            *ends = [stack[0], stack[stack.len() - 1]].map(|at| self.places.expect(at));
        }
        let places = found.map(|at| self.places.of_frames.get(at as usize).copied().unwrap_or(0));
        let numbers =
            places.map(|place| self.numbers.get(place as usize).map_or(0, |it| it.last.1));
        for sum in numbers.iter().filter_map(|&number| self.sums.get(number as usize)) {
            black_box((sum.last_visit, sum.whole.period));
        }
    }

    fn add(&mut self, layout: &Layout, recording: &Recording, profile: &Profile, row: &Row) {
        self.matched.add(row.samples, row.period);
        let waits = Waited::of(recording, profile, row);
        self.visit(layout, recording, profile, row, |_, sum, frame| {
            if let Some(waits) = waits {
                sum.waited.get_or_insert_default().add(waits);
            }
            sum.whole.add(row.samples, row.period);
            if frame.is_none() {
                sum.own.add(row.samples, row.period);
            }
        });
    }

    /// Adds one sample, for a layout that needs no more of its stack than the `leaf`.
    #[inline]
    pub fn add_leaf(
        &mut self,
        layout: &Layout,
        recording: &Recording,
        profile: &Profile,
        row: &Row,
        leaf: LocationId,
    ) {
        self.matched.add(1, row.period);
        let group = self.group(layout, recording, profile, row);
        let index = self.places.index(leaf);
        match slot(&mut self.unsummed, index) {
            Some(known) if known.group == group => {
                known.samples = known.samples.saturating_add(1);
                known.period = known.period.saturating_add(row.period);
            }
            other => {
                other.iter().for_each(|other| other.add_to(&mut self.sums));
                let place = self.places.of_leaf(layout, recording, leaf);
                let example = Example { stack: row.stack, location: leaf };
                let number = self.entry(group, place, example) as u32;
                let (samples, period) = (NonZeroU64::MIN, row.period);
                self.unsummed[index] = Some(Unsummed { group, number, samples, period });
            }
        }
    }

    /// Calls `each` once for every entry that the row counts for, with the entry's number and the
    /// index of the frame that led to it. The entry of the sampled code comes first, with no index.
    #[inline]
    fn visit(
        &mut self,
        layout: &Layout,
        recording: &Recording,
        profile: &Profile,
        row: &Row,
        mut each: impl FnMut(usize, &mut Sum, Option<usize>),
    ) {
        self.visits += 1;
        let stack = layout.stack(profile, row);
        let group = self.group(layout, recording, profile, row);
        let mut count = |table: &mut Self, place, location, frame| {
            let number = table.entry(group, place, Example { stack: row.stack, location });
            let sum = &mut table.sums[number];
            if std::mem::replace(&mut sum.last_visit, table.visits) != table.visits {
                each(number, sum, frame);
            }
        };
        let leaf = self.places.of_leaf(layout, recording, stack[0]);
        count(self, leaf, stack[0], None);
        if !layout.children {
            return;
        }
        let mut frame = 0;
        for &at in stack {
            for index in self.places.frames_at(layout, recording, at) {
                let place = self.places.of_frames[index as usize];
                count(self, place, at, Some(frame));
                frame += 1;
            }
        }
    }

    #[inline]
    fn group(
        &mut self,
        layout: &Layout,
        recording: &Recording,
        profile: &Profile,
        row: &Row,
    ) -> u32 {
        let thread = (row.thread, row.cpu, row.cgroup);
        if let Some(&group) = self.group_of_thread.get(&thread) {
            return group;
        }
        let keys = layout.keys.iter().filter(|key| !key.is_of_frame());
        let group = self.groups.number(keys.map(|key| key.of_row(recording, profile, row)));
        if !layout.keys.iter().any(|key| key.reads_stack()) {
            self.group_of_thread.insert(thread, group);
        }
        group
    }

    #[inline]
    fn entry(&mut self, group: u32, place: u32, example: Example) -> usize {
        let next = (group, self.sums.len() as u32);
        let Numbers { first, last } = slot(&mut self.numbers, place as usize);
        if last.0 != group {
            if *first == NO_ENTRY {
                *first = next;
            }
            *last = match first.0 == group {
                true => *first,
                false => (group, *self.later_numbers.entry((group, place)).or_insert(next.1)),
            };
            if *last == next {
                let (own, whole) = Default::default();
                self.sums.push(Sum {
                    group,
                    place,
                    own,
                    whole,
                    last_visit: 0,
                    example,
                    waited: None,
                });
            }
        }
        last.1 as usize
    }

    /// Call graphs need `rows` to be all the rows that were added.
    pub fn finish<'a>(
        mut self,
        layout: &Layout,
        recording: &Recording,
        profile: &Profile,
        rows: impl Iterator<Item = &'a Row>,
        name: &str,
        total: Total,
    ) -> Section {
        let unsummed = std::mem::take(&mut self.unsummed).into_iter().flatten();
        unsummed.for_each(|unsummed| unsummed.add_to(&mut self.sums));
        let total = if layout.relative { self.matched } else { total };
        let mut callers = Callers::default();
        let mut paths = vec![Vec::new(); if layout.graph.is_some() { self.sums.len() } else { 0 }];
        if let Some(style) = &layout.graph {
            let least = style.least_entry_percent().max(layout.percent_limit);
            let mut shown = Vec::new();
            for row in rows {
                self.visit(layout, recording, profile, row, |number, sum, frame| {
                    shown.extend((sum.whole.percent_of(total) >= least).then_some((number, frame)));
                });
                if !shown.is_empty() {
                    let stack = callers.add(layout, style, recording, profile, row);
                    shown
                        .drain(..)
                        .for_each(|(number, frame)| paths[number].push(stack.from(frame, style)));
                }
            }
        }

        let (mut groups, places) = (self.groups, { self.places }.cells);
        name_processes(layout, recording, &mut groups);
        // These make room for the entries.
        drop((self.numbers, self.later_numbers));
        let is_shown =
            |(_, sum): &(usize, &Sum)| sum.whole.percent_of(total) >= layout.percent_limit;
        // Equal rows stay in the order that they were first sampled in.
        let rank = |(number, sum): (usize, &Sum)| {
            (Reverse((sum.whole.period, sum.whole.samples)), sum.own.period, number)
        };
        let mut order: Vec<_> = self.sums.iter().enumerate().filter(is_shown).map(rank).collect();
        order.sort_unstable();
        let entry = |(_, _, number): (_, _, usize)| {
            let sum = &mut self.sums[number];
            let (mut group, mut place) =
                (groups.get(sum.group).iter(), places.get(sum.place).iter());
            let cell = |key: &Key| if key.is_of_frame() { place.next() } else { group.next() };
            let mut cells = Vec::with_capacity(layout.keys.len());
            cells.extend(layout.keys.iter().filter_map(cell).cloned());
            Entry {
                cells,
                own: sum.own,
                whole: sum.whole,
                paths: paths.get_mut(number).map(std::mem::take).unwrap_or_default(),
                waited: sum.waited.take(),
                program: None,
                example: Some(sum.example),
            }
        };
        let entries = order.into_iter().map(entry).collect();
        Section {
            name: name.to_owned(),
            total,
            entries,
            callers,
            view: None,
            is_time: false,
            threads: Vec::new(),
        }
    }
}

fn name_processes(layout: &Layout, recording: &Recording, groups: &mut Numbered) {
    let of_row = || layout.keys.iter().filter(|key| !key.is_of_frame());
    let Some(column) = of_row().position(|key| *key == Key::Pid) else { return };
    let names = recording.process_names();
    for cell in groups.column(column) {
        let pid = cell.field("pid").and_then(|pid| pid.as_i64()).unwrap_or(-1);
        keys::name_process(cell, names.get(&(pid as u32)).copied().unwrap_or(UNKNOWN));
    }
}
