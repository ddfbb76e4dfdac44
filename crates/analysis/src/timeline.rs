//! What each thread did, and when. It is the one shape whose memory grows with the samples.

use std::collections::BTreeMap;

use perfdata::extension::Span;
use rustc_hash::FxHashMap;

use crate::path::Lanes;
use crate::{Profile, Recording, Replay, Row, Selected, StackId, ThreadId};

/// The times of a profile's samples, which the profile itself does not keep.
#[derive(Default)]
pub struct Timeline {
    /// By each thread's life, so that a new name does not begin a new track.
    tracks: BTreeMap<u64, Track>,
}

pub struct Track {
    /// As of its last point.
    pub thread: ThreadId,
    pub cgroup: u64,
    /// By time.
    pub points: Vec<Point>,
    /// The chosen spans of its thread, each with its id.
    pub spans: Vec<(usize, Span)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    /// For a wait, its end.
    pub time: u64,
    /// When it began, if it is one wait. `--time` may have left only a part of it in `cost`.
    pub start: Option<u64>,
    /// In the selection's unit. It is 0 for a wait outside the selection.
    pub cost: f64,
    pub stack: StackId,
    pub event: u16,
}

impl Timeline {
    /// In place of [`Profile::add_step`].
    pub fn add_step(&mut self, profile: &mut Profile, replay: &mut Replay) -> bool {
        replay.keep_schedule();
        profile.keep_moments();
        profile.charges.get_or_insert_default();
        replay.step(|recording, sample| {
            if let Some(row) = profile.add(recording, sample) {
                match sample.wait_interval() {
                    Some(wait) => self.push(recording, &row, Some(wait.start), wait.end),
                    None => self.push(recording, &row, None, sample.time),
                }
            }
        })
    }

    fn push(&mut self, recording: &Recording, row: &Row, start: Option<u64>, time: u64) {
        let Row { thread, cgroup, period, stack, event, .. } = *row;
        let track = self.tracks.entry(recording.thread(thread).life);
        let track =
            track.or_insert(Track { thread, cgroup, points: Vec::new(), spans: Vec::new() });
        (track.thread, track.cgroup) = (thread, cgroup);
        track.points.push(Point { time, start, cost: period as f64, stack, event });
    }

    /// A track has the selection's samples, whose costs add up to those of its thread's rows, and
    /// every wait that was recorded by itself. All times are within [`crate::About::span`].
    pub fn into_tracks(mut self, selected: &Selected) -> Vec<Track> {
        let recording = selected.recording;
        let (first, last) = recording.about.span();
        if let Some(charges) = selected.profile.charges.as_ref().filter(|it| !it.is_empty()) {
            self.tracks.clear();
            charges.iter().for_each(|it| self.push(recording, &it.row, it.start, it.time));
            return self.finish(selected);
        }
        // A view has rescaled the rows since their samples came.
        let mut costs = FxHashMap::<(u64, u16), f64>::default();
        for (row, _) in selected.rows().filter(|(row, _)| row.samples > 0) {
            *costs.entry((recording.thread(row.thread).life, row.event)).or_default() +=
                row.period as f64;
        }
        for (&life, Track { points, .. }) in &mut self.tracks {
            let mut sums = vec![0.0; recording.events().len()];
            points.iter().for_each(|point| sums[usize::from(point.event)] += point.cost);
            points.retain_mut(|point| {
                let cost = costs.get(&(life, point.event)).copied().unwrap_or(0.0);
                point.cost *= cost / sums[usize::from(point.event)].max(1.0);
                // perf gives the waits that it sums a time far in the future.
                point.time = point.time.clamp(first, last);
                point.start = point.start.map(|start| start.clamp(first, last));
                point.cost > 0.0 || point.start.is_some()
            });
        }
        // Running time that no sample fell into has no time of its own.
        for (row, _) in selected.rows().filter(|(row, _)| row.samples == 0) {
            self.push(recording, row, None, first);
        }
        self.finish(selected)
    }

    fn finish(mut self, selected: &Selected) -> Vec<Track> {
        // Only a recording with a timeline has lanes.
        if let Ok(lanes) = Lanes::new(selected.recording, selected.profile) {
            let life_of =
                |track: (&u64, &Track)| (selected.recording.thread(track.1.thread).tid, *track.0);
            let known: FxHashMap<_, _> = self.tracks.iter().map(life_of).collect();
            for (id, span, lane) in lanes.spans() {
                let (thread, own) = (lanes.thread_id(lane), lanes.thread(lane).life);
                let life = if self.tracks.contains_key(&own) {
                    own
                } else {
                    *known.get(&span.tid).unwrap_or(&own)
                };
                let new = || Track { thread, cgroup: 0, points: Vec::new(), spans: Vec::new() };
                self.tracks.entry(life).or_insert_with(new).spans.push((id, *span));
            }
        }
        self.tracks.values_mut().for_each(|track| track.points.sort_by_key(|point| point.time));
        self.tracks.into_values().collect()
    }
}
