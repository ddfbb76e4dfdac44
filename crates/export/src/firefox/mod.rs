//! The Firefox Profiler's processed format, with a track for each thread.

mod meta;
mod stacks;
mod track;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use analysis::Selection;
use analysis::text::printable;
use analysis::{Container, Profile, Recording, Row, Sample, StackId, Thread, ThreadId, Total};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use self::meta::Weights;
use self::stacks::Stacks;
use self::track::{Cause, FrameText, MarkerData, Track};
use crate::function::Kind;
use crate::{Options, about};

/// The times of a profile's samples, which the profile itself does not keep.
#[derive(Default)]
pub struct Timeline {
    /// By each thread's life, so that a new name does not begin a new track.
    threads: BTreeMap<u64, ThreadSamples>,
}

struct ThreadSamples {
    /// As of the last sample.
    name: ThreadId,
    cgroup: u64,
    points: Vec<Point>,
}

struct Point {
    /// For a wait, its end.
    time: u64,
    period: u64,
    stack: StackId,
    event: u16,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Sample,
    /// One wait. `--time` may have left only a part of it in the period.
    WholeWait {
        start: u64,
    },
    /// Running time that no sample fell into.
    NotSampled,
}

#[derive(Serialize)]
struct Document {
    meta: Value,
    libs: [(); 0],
    pages: [(); 0],
    threads: Vec<track::Thread>,
}

/// What the tracks are made from.
struct Source<'a> {
    profile: &'a Profile,
    options: Options,
    span: (u64, u64),
    /// The sampled cost of each life and event, as the view has rescaled it.
    costs: FxHashMap<(u64, u16), u64>,
    /// The period that weighs 1.
    unit: f64,
}

impl Timeline {
    /// `row` is what [`Profile::take`] made of the sample.
    pub fn add(&mut self, recording: &Recording, sample: &Sample<'_>, row: &Row) {
        let wait = Kind::of_wait(recording, row.event).and_then(|_| sample.wait_interval());
        match wait {
            Some(wait) => {
                self.push(recording, row, wait.end, Origin::WholeWait { start: wait.start })
            }
            None => self.push(recording, row, sample.time, Origin::Sample),
        }
    }

    fn push(&mut self, recording: &Recording, row: &Row, time: u64, origin: Origin) {
        let Row { thread: name, cgroup, period, stack, event, .. } = *row;
        let thread = (self.threads.entry(recording.thread(name).life))
            .or_insert_with(|| ThreadSamples { name, cgroup, points: Vec::new() });
        (thread.name, thread.cgroup) = (name, cgroup);
        thread.points.push(Point { time, period, stack, event, origin });
    }

    /// The table's samples make the call tree. Waits are markers with any table.
    pub fn write(
        mut self,
        recording: &Recording,
        profile: &Profile,
        selection: &Selection,
        options: Options,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let span = about::span(recording);
        let (mut costs, mut total) = (FxHashMap::<_, u64>::default(), Total::default());
        for row in profile.rows.iter().filter(|row| selection.has(row)) {
            total.add(row.samples, row.period);
            if row.samples == 0 {
                self.push(recording, row, span.0, Origin::NotSampled);
            } else {
                let cost = costs.entry((recording.thread(row.thread).life, row.event)).or_default();
                *cost = cost.saturating_add(row.period);
            }
        }
        let weights = Weights::new(recording, selection, total);
        let source = Source { profile, options, span, costs, unit: weights.period };

        let mut process_names: FxHashMap<u32, Arc<str>> = FxHashMap::default();
        let mut tracks = Vec::new();
        for samples in self.threads.into_values() {
            let thread = recording.thread(samples.name).clone();
            if thread.pid == thread.tid || !process_names.contains_key(&thread.pid) {
                process_names.insert(thread.pid, thread.comm.clone());
            }
            let container = about::container(recording, samples.cgroup);
            tracks.push((thread, container, samples.track(recording, &source)));
        }

        let notices = analysis::notices(recording);
        if let Some((.., first)) = tracks.first_mut() {
            for notice in &notices {
                let data = MarkerData::Notice { text: about::notice_line(notice) };
                first.add_marker(notice.code.into(), Kind::Process as u8, source.whole(), data);
            }
        }
        let mut lives_of_tid: FxHashMap<u32, u32> = FxHashMap::default();
        let threads = tracks.into_iter().map(|(thread, container, track)| {
            let earlier =
                lives_of_tid.entry(thread.tid).and_modify(|lives| *lives += 1).or_default();
            let process = &process_names[&thread.pid];
            track.finish(identity(&thread, *earlier, process, &container), &weights)
        });
        let meta = meta::meta(recording, selection, &weights, &notices);
        let document = Document { meta, libs: [], pages: [], threads: threads.collect() };
        Ok(serde_json::to_writer(out, &document)?)
    }
}

impl Source<'_> {
    /// perf gives the waits that it sums a time far in the future.
    fn since_start(&self, time: u64) -> f64 {
        milliseconds(time.clamp(self.span.0, self.span.1) - self.span.0)
    }

    fn whole(&self) -> (f64, f64) {
        (0.0, self.since_start(self.span.1))
    }
}

impl ThreadSamples {
    fn track(self, recording: &Recording, source: &Source) -> Track {
        let (mut track, mut stacks) = (Track::default(), Stacks::new(source.options));
        let scales = self.scales(recording, source);
        for point in &self.points {
            let scale = match point.origin {
                Origin::NotSampled => 1.0,
                _ => scales[usize::from(point.event)],
            };
            if scale == 0.0 && !matches!(point.origin, Origin::WholeWait { .. }) {
                continue;
            }
            let mut stack = stacks.add(&mut track, recording, source.profile, point.stack);
            let end = source.since_start(point.time);
            let mut start = None;
            if let Some(kind) = Kind::of_wait(recording, point.event) {
                if let Origin::WholeWait { start: began } = point.origin {
                    let began = source.since_start(began);
                    let data = MarkerData::Wait { cause: Cause { stack } };
                    track.add_marker(kind.label(), kind as u8, (began, end), data);
                    start = Some(began);
                }
                let (name, category) = (kind.wait_frame(), kind as u8);
                let frame =
                    track.frame(&FrameText { name, module: "", file: None, line: None, category });
                stack = Some(track.stack(stack, frame));
            }
            let weight = point.period as f64 * scale / source.unit;
            match start {
                _ if scale == 0.0 => {}
                // The graph colours the time between two samples, so a wait has one at each end.
                Some(start) => [start, end]
                    .into_iter()
                    .for_each(|at| track.add_sample(at, stack, weight / 2.0)),
                None => track.add_sample(end, stack, weight),
            }
        }
        if let Some(path) = recording.cgroup(self.cgroup) {
            let Container { id: container_id, pod_uid } = Container::of(path);
            let data =
                MarkerData::Container { cgroup: printable(path).into(), container_id, pod_uid };
            track.add_marker("Cgroup", Kind::Process as u8, source.whole(), data);
        }
        track
    }

    /// For each event, what makes this thread's periods add up to the profile's. It is 0 for an
    /// event outside the table.
    fn scales(&self, recording: &Recording, source: &Source) -> Vec<f64> {
        let mut sums = vec![0.0; recording.events().len()];
        for point in self.points.iter().filter(|point| point.origin != Origin::NotSampled) {
            sums[usize::from(point.event)] += point.period as f64;
        }
        let life = recording.thread(self.name).life;
        let scale = |(sum, event): (f64, u16)| {
            source.costs.get(&(life, event)).map_or(0.0, |&cost| cost as f64 / sum.max(1.0))
        };
        sums.into_iter().zip(0..=u16::MAX).map(scale).collect()
    }
}

/// `earlier` counts the threads that had its tid before.
fn identity(thread: &Thread, earlier: u32, process: &str, container: &Container) -> Value {
    let tid = thread.tid as i32;
    let container = container.id.as_ref().map(|id| format!(" (container {id:.12})"));
    json!({
        "name": printable(&thread.comm),
        "processName": format!("{}{}", printable(process), container.unwrap_or_default()),
        "pid": (thread.pid as i32).to_string(),
        // The profiler wants each tid once.
        "tid": if earlier == 0 { json!(tid) } else { json!(format!("{tid}.{earlier}")) },
        "isMainThread": thread.pid == thread.tid && earlier == 0,
        "processType": "default",
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": 0,
        "unregisterTime": null,
        "pausedRanges": [],
        "showMarkersInTimeline": true,
    })
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}
