//! Joins a timeline's threads with their names and their samples.

use std::ops::Range;
use std::sync::Arc;

use perfdata::extension::{ThreadTime, wait_flag};

use crate::profile::Moment;
use crate::sample::Kind;
use crate::{Error, Profile, Recording, Row, Thread, ThreadId};

/// What the samples add to one of [`super::Schedule::lives`].
pub struct Followed {
    /// Under its last name.
    pub thread: ThreadId,
    pub cgroup: u64,
    /// Its time inside the recording.
    pub life: Range<u64>,
    /// Indexes of moments, by time.
    on_cpu: Vec<u32>,
    /// The index of a pause, whether this is its wait for a CPU, and the index of a moment. Sorted.
    waits: Vec<(u32, bool, u32)>,
}

pub struct Threads {
    /// In the order of [`super::Schedule::lives`].
    pub all: Vec<Followed>,
    moments: Arc<Vec<Moment>>,
}

impl Threads {
    /// The profile must have been told to [`Profile::keep_moments`].
    pub fn new(recording: &Recording, profile: &Profile) -> Result<Self, Error> {
        let schedule = &recording.about.schedule;
        let (Some(_), Some(moments)) = (&schedule.start, profile.moments.clone()) else {
            let text = "this recording has no timeline; record with --timeline or --span";
            return Err(Error::Options(text.into()));
        };
        let count = schedule.lives.len();
        let mut samples = vec![(Vec::new(), Vec::new(), None); count];
        for (Moment { time, began, row, .. }, index) in moments.iter().zip(0..) {
            let Some(life) = schedule.life_at(recording.thread(row.thread).tid, *time) else {
                continue;
            };
            let (on_cpu, waits, last) = &mut samples[life];
            *last = Some(row);
            match Kind::of(&recording.events()[usize::from(row.event)]) {
                None => on_cpu.push(index),
                Some(_) if row.wait.has(wait_flag::LOST | wait_flag::REST) => {}
                Some(kind) => {
                    let pauses = &schedule.lives[life].pauses;
                    let last = pauses.partition_point(|it| it.left < *time).checked_sub(1);
                    // Its own pause may have been lost, or left out.
                    let pause = last.filter(|&last| *began <= pauses[last].resumed);
                    waits.extend(pause.map(|pause| (pause as u32, kind == Kind::Runnable, index)));
                }
            }
        }
        let mut times: Vec<Option<ThreadTime>> = vec![None; count];
        for time in recording.about.waits.thread_times() {
            if let Some(life) = schedule.life_at(time.tid, time.end) {
                let start = times[life].as_ref().map_or(time.start, |earlier| earlier.start);
                times[life] = Some(ThreadTime { start, ..time.clone() });
            }
        }
        let (first, last) = recording.about.span();
        let all = schedule.lives.iter().zip(samples).zip(times);
        let all = all.map(|((life, (mut on_cpu, mut waits, row)), time)| {
            on_cpu.sort_by_key(|&index| moments[index as usize].time);
            waits.sort_unstable();
            let born = life.birth().map_or(first, |(born, _)| born);
            Followed {
                thread: last_name(recording, life.tid, row, time.as_ref()),
                cgroup: row.map_or(0, |row| row.cgroup),
                life: time.map_or(born..last, |time| time.start..time.end),
                on_cpu,
                waits,
            }
        });
        Ok(Self { all: all.collect(), moments })
    }

    /// The CPU samples that a thread had after the start of `time`, and until its end.
    pub(super) fn samples(&self, life: usize, time: &Range<u64>) -> impl Iterator<Item = &Moment> {
        let (all, moment) = (&self.all[life].on_cpu, |&index: &u32| &self.moments[index as usize]);
        let (first, end) = (all.partition_point(|it| moment(it).time <= time.start), time.end);
        all[first..].iter().map(moment).take_while(move |moment| moment.time <= end)
    }

    /// The samples of a pause: of its sleep, and of its wait for a CPU. A short one may have none.
    pub(super) fn waits(&self, life: usize, pause: usize) -> [Option<&Moment>; 2] {
        let all = &self.all[life].waits;
        let own = all[all.partition_point(|it| (it.0 as usize) < pause)..].iter();
        let mut found = [None; 2];
        for &(_, is_runnable, index) in own.take_while(|it| it.0 as usize == pause) {
            found[usize::from(is_runnable)].get_or_insert(&self.moments[index as usize]);
        }
        found
    }

    /// The row of a sample that has the pause's stack: that of its sleep, if there is one.
    pub fn row_of(&self, life: usize, pause: usize) -> Option<&Row> {
        let [blocked, runnable] = self.waits(life, pause);
        blocked.or(runnable).map(|moment| &moment.row)
    }
}

/// A thread may have had no sample at all, or none under its last name.
fn last_name(
    recording: &Recording,
    tid: u32,
    sampled: Option<&Row>,
    time: Option<&ThreadTime>,
) -> ThreadId {
    let known = sampled.map(|row| (row.thread, recording.thread(row.thread)));
    if let Some((id, _)) = known.filter(|(_, it)| time.is_none_or(|time| *it.comm == *time.comm)) {
        return id;
    }
    let life = known.map_or(!(recording.ids.thread_count() as u64), |(_, thread)| thread.life);
    let (pid, comm) = time.map_or((tid, format!(":{tid}")), |time| (time.pid, time.comm.clone()));
    recording.ids.add_thread(Thread { pid, tid, comm: comm.into(), life })
}
