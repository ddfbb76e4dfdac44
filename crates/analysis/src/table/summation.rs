//! Sums samples or rows on all threads, and makes tables of the sums.

use std::cmp::Reverse;
use std::time::Duration;

use super::alike::Alike;
use super::callers::{Callers, Path};
use super::entries::{Entry, Table};
use super::keys::{self, Key};
use super::leaves::{self, Leaves};
use super::numbers::{CellNumbers, Cells, Job};
use super::query::{Label, Query};
use super::sums::{Group, Stacked, Sum, Sums};
use super::waited::Waited;
use crate::counts::LineCounts;
use crate::{
    LocationId, Profile, Recording, Replay, Row, Samples, Selection, Total, parallel, slot,
};

/// So many rows of a profile are one thread's part.
const ROWS_AT_ONCE: usize = 512;

pub struct Summation<'a> {
    query: &'a Query,
    method: Method,
    cells: Cells,
    workers: Vec<Worker>,
}

/// What is kept of the samples, from the most to the least.
enum Method {
    Rows,
    /// Rows, in which one location stands for all that look alike.
    Paths(Alike),
    /// Samples go straight into the sums, and the profile gets only their totals.
    Stacks,
    Leaves,
}

#[derive(Default)]
#[repr(align(128))]
struct Worker {
    leaves: Leaves,
    stand_ins: Vec<Option<LocationId>>,
    places: CellNumbers,
    sums: Sums,
    /// By event: what passed the filter.
    matched: Vec<Total>,
    /// Its share of the totals, and its copy of the filter.
    counted: Profile,
    stack: Vec<LocationId>,
}

/// What only the rows themselves tell about an entry.
#[derive(Default)]
struct Details {
    paths: Vec<Path>,
    waited: Option<Box<Waited>>,
    counts: Option<Box<LineCounts>>,
}

impl<'a> Summation<'a> {
    /// For a profile that is complete.
    pub fn of_rows(query: &'a Query) -> Self {
        Self { query, method: Method::Rows, cells: Cells::default(), workers: Vec::new() }
    }

    /// For [`Summation::add_step`]. It keeps no stack that neither the query nor the caller needs.
    pub fn of_replay(query: &'a Query, replay: &mut Replay, keeps_rows: bool) -> Self {
        let needs_stacks = query.graph.is_some() || query.keys_read_stack();
        replay.set_leaves_only(!needs_stacks && !query.children);
        let method = match query.graph {
            _ if query.shows_counts(&replay.recording()) => Method::Rows,
            _ if keeps_rows || query.keys_read_stack() || replay.recording().has_waits() => {
                Method::Rows
            }
            Some(graph) if graph.label == Label::Function => Method::Paths(Alike::default()),
            Some(_) => Method::Rows,
            // A cgroup's path may come after its first sample.
            None if query.keys.contains(&Key::Cgroup) => Method::Rows,
            None if query.children => Method::Stacks,
            None => Method::Leaves,
        };
        Self { method, ..Self::of_rows(query) }
    }

    /// Adds the samples of the replay's next step. Returns false once the recording has ended.
    pub fn add_step(&mut self, replay: &mut Replay, profile: &mut Profile) -> bool {
        let Self { query, method, cells, workers } = self;
        let add = match method {
            Method::Rows => return profile.add_step(replay),
            Method::Paths(alike) => {
                return profile.add_step_with(replay, workers, |worker, recording, leaf| {
                    let known = (&mut worker.places, &mut worker.stand_ins);
                    alike.stand_in(&Job { query, cells, recording }, known, leaf)
                });
            }
            Method::Stacks => Worker::add_stacks,
            Method::Leaves => Worker::add_leaves,
        };
        let more = replay.step_in_parallel(
            Duration::MAX,
            (workers, || Worker { counted: profile.clone(), ..Worker::default() }),
            |worker, recording, samples| add(worker, &Job { query, cells, recording }, samples),
            |_, ()| (),
        );
        if !more {
            workers.iter().for_each(|worker| profile.add_counted(&worker.counted));
        }
        more
    }

    /// One table for each selection. No two of them may share an event.
    pub fn tables(
        mut self,
        recording: &Recording,
        profile: &Profile,
        selections: Vec<Selection>,
    ) -> Vec<Table> {
        let mut table_of = vec![None; recording.events().len()];
        for (selection, table) in selections.iter().zip(0..) {
            selection.events.iter().for_each(|&event| table_of[event] = Some(table));
        }
        let job = &Job { query: self.query, cells: &self.cells, recording };
        add_rows(job, &mut self.workers, profile, &table_of);
        if matches!(self.method, Method::Leaves) {
            let counts = self.workers.iter_mut().map(|it| std::mem::take(&mut it.leaves));
            leaves::add_to_sums(job, &Vec::from_iter(counts), &mut self.workers[0].sums);
        }
        let mut tables: Vec<_> = selections.into_iter().map(|it| self.empty_table(it)).collect();

        let (mut sums, mut places) = (Sums::default(), None);
        for mut worker in self.workers {
            for sum in worker.sums.all() {
                table_of[sum.group.table as usize].inspect(|&table| sums.merge(sum, table));
            }
            places.get_or_insert(worker.places);
        }
        let mut details = Vec::new();
        if self.query.graph.is_some() || recording.has_waits() || self.query.shows_counts(recording)
        {
            let sums = (&mut sums, &mut places.unwrap_or_default());
            details = find_details(job, sums, profile, &table_of, &mut tables);
        }
        fill(self.query, recording, self.cells, sums.all(), details, &mut tables);
        tables
    }

    fn empty_table(&self, selection: Selection) -> Table {
        let of_event =
            |&event: &usize| self.workers.iter().filter_map(move |it| it.matched.get(event));
        let total = match self.query.relative {
            true => selection.events.iter().flat_map(of_event).copied().sum(),
            false => selection.total,
        };
        Table { selection, total, entries: Vec::new(), callers: Callers::default() }
    }
}

impl Worker {
    fn add_leaves(&mut self, job: &Job<'_>, samples: Samples<'_>) {
        let Self { places, leaves, matched, counted, .. } = self;
        samples.for_each(|sample| {
            let locations = || job.recording.locations_of(sample);
            let Some(row) = &counted.count(job.recording, sample, locations) else { return };
            *slot(matched, sample.event) += row.total();
            let group = Group { table: row.event.into(), cells: places.group(job, counted, row) };
            leaves.add(sample.leaf, group, row.period, sample.number);
        });
        leaves.count();
    }

    fn add_stacks(&mut self, job: &Job<'_>, samples: Samples<'_>) {
        let Self { places, sums, matched, counted, stack, .. } = self;
        samples.for_each(|sample| {
            let locations = || job.recording.locations_of(sample);
            let Some(row) = &counted.count(job.recording, sample, locations) else { return };
            *slot(matched, sample.event) += row.total();
            stack.clear();
            stack.extend(locations());
            let group = Group { table: row.event.into(), cells: places.group(job, counted, row) };
            sums.add(job, places, &Stacked { row, stack, group, number: sample.number });
        });
    }
}

fn stacked<'a>(
    (job, places): (&Job<'_>, &mut CellNumbers),
    profile: &'a Profile,
    number: usize,
    table: u32,
) -> Stacked<'a> {
    let row: &Row = &profile.rows[number];
    let group = Group { table, cells: places.group(job, profile, row) };
    Stacked { row, stack: profile.stack(row.stack), group, number: number as u64 }
}

fn add_rows(job: &Job<'_>, workers: &mut Vec<Worker>, profile: &Profile, table_of: &[Option<u32>]) {
    let parts = profile.rows.len().div_ceil(ROWS_AT_ONCE);
    workers.resize_with(parallel::threads(parts).max(workers.len()), Worker::default);
    let add = |Worker { places, sums, matched, .. }: &mut Worker, part: usize| {
        let rows = profile.rows.iter().enumerate().skip(part * ROWS_AT_ONCE).take(ROWS_AT_ONCE);
        for (number, row) in rows.filter(|(_, row)| table_of[usize::from(row.event)].is_some()) {
            *slot(matched, row.event.into()) += row.total();
            let stacked = stacked((job, places), profile, number, row.event.into());
            sums.add(job, places, &stacked);
        }
    };
    parallel::in_order(parts, workers, add, |()| ());
}

/// Goes through the rows again, now that it is known which entries are shown.
fn find_details(
    job: &Job<'_>,
    (sums, places): (&mut Sums, &mut CellNumbers),
    profile: &Profile,
    table_of: &[Option<u32>],
    tables: &mut [Table],
) -> Vec<Details> {
    let Job { query, recording, .. } = *job;
    let mut details: Vec<_> = sums.all().iter().map(|_| Details::default()).collect();
    let least = query.graph.map_or(f64::INFINITY, |it| it.least_percent.max(query.percent_limit));
    let has_graph = |sum: &Sum| tables[sum.group.table as usize].percent(sum.whole) >= least;
    let has_graph: Vec<_> = sums.all().iter().map(has_graph).collect();
    let (mut shown, shows_counts) = (Vec::new(), query.shows_counts(recording));
    for (number, row) in profile.rows.iter().enumerate() {
        let Some(table) = table_of[usize::from(row.event)] else { continue };
        let (waits, stacked) =
            (Waited::of(recording, profile, row), stacked((job, places), profile, number, table));
        sums.visit(job, places, &stacked, Total::default(), |entry, frame| {
            waits.inspect(|&waits| details[entry].waited.get_or_insert_default().add(waits));
            if shows_counts && frame.is_none() {
                LineCounts::add(&mut details[entry].counts, recording, stacked.stack[0]);
            }
            shown.extend(has_graph[entry].then_some((entry, frame)));
        });
        if let Some(graph) = query.graph.as_ref().filter(|_| !shown.is_empty()) {
            let callers = &mut tables[table as usize].callers;
            let path = callers.add(query, graph, recording, stacked.stack, row.total());
            for (entry, frame) in shown.drain(..) {
                details[entry].paths.push(callers.part(path, frame, graph));
            }
        }
    }
    details
}

fn fill(
    query: &Query,
    recording: &Recording,
    cells: Cells,
    sums: &[Sum],
    mut details: Vec<Details>,
    tables: &mut [Table],
) {
    let (mut groups, places) = (cells.groups.into_inner(), cells.places.into_inner());
    let mut of_group = query.keys.iter().filter(|key| !key.is_of_frame());
    if let Some(column) = of_group.position(|key| *key == Key::Pid) {
        keys::name_processes(recording, groups.column(column));
    }
    let is_shown = |(_, sum): &(usize, &Sum)| {
        tables[sum.group.table as usize].percent(sum.whole) >= query.percent_limit
    };
    // Equal rows stay in the order that they were first sampled in.
    let rank = |(index, sum): (usize, &Sum)| {
        (Reverse((sum.whole.period, sum.whole.samples)), sum.own.period, sum.rank, index)
    };
    let mut order: Vec<_> = sums.iter().enumerate().filter(is_shown).map(rank).collect();
    order.sort_unstable();
    let is_of_frame: Vec<_> = query.keys.iter().map(|key| key.is_of_frame()).collect();
    for (.., index) in order {
        let Sum { group, place, own, whole, example, .. } = sums[index];
        let (mut of_group, mut of_place) =
            (groups.get(group.cells).iter(), places.get(place).iter());
        let cell =
            |&is_of_frame: &bool| if is_of_frame { of_place.next() } else { of_group.next() };
        let mut cells = Vec::with_capacity(query.keys.len());
        cells.extend(is_of_frame.iter().filter_map(cell).cloned());
        let Details { paths, waited, counts } =
            details.get_mut(index).map(std::mem::take).unwrap_or_default();
        let entry = Entry {
            cells,
            own,
            whole,
            paths,
            waited,
            counts,
            program: None,
            example: Some(example),
        };
        tables[group.table as usize].entries.push(entry);
    }
}
