//! `duration_time`, `user_time` and `system_time`, which no counter of the kernel's gives.
//!
//! Each is opened as an event that counts nothing, so that it has a reading in every place.

use std::collections::BTreeMap;
use std::fs;

use capture::counters::{Counters, Place, Value, children_times};
use capture::event::{Spec, Time};
use capture::sys::cgroup::Hierarchy;
use capture::target::{Scope, with_descendants};

use super::rows::Run;

/// Nanoseconds in user code and in the kernel.
type Spent = [u64; 2];

pub struct Times {
    scope: Scope,
    last: BTreeMap<Place, Option<Spent>>,
}

impl Times {
    /// Call it once the counters have started, and before the command has.
    pub fn start(counters: &mut dyn Counters, scope: &Scope) -> anyhow::Result<Self> {
        let mut times = Self { scope: scope.clone(), last: BTreeMap::new() };
        if counters.events().iter().any(|spec| spec.time.is_some_and(|it| it != Time::Duration)) {
            for reading in counters.take()? {
                times.last.entry(reading.place).or_insert_with_key(|place| spent(scope, place));
            }
        }
        Ok(times)
    }

    pub fn fill(&mut self, run: &mut Run, specs: &[Spec]) {
        let elapsed = run.elapsed.as_nanos() as u64;
        let (mut since, mut first_cpu) = (BTreeMap::new(), None);
        run.readings.retain_mut(|reading| {
            let Some(time) = specs.get(reading.event).and_then(|it| it.time) else { return true };
            let place = &reading.place;
            let value = match time {
                Time::Duration => Some(elapsed),
                _ => (since.entry(place.clone()).or_insert_with(|| self.advance(place)))
                    .map(|spent| spent[usize::from(time == Time::System)]),
            };
            reading.value = value.map_or(Value::NotCounted, |it| Value::Counted(it as f64));
            (reading.running, reading.coverage) = (value.unwrap_or(0), 1.0);
            // As in perf, the time that passes is on one CPU alone, so that a sum is right.
            time != Time::Duration || *first_cpu.get_or_insert(place.cpu) == place.cpu
        });
    }

    fn advance(&mut self, place: &Place) -> Option<Spent> {
        let now = spent(&self.scope, place)?;
        let last = self.last.entry(place.clone()).or_default();
        let before = last.replace(now)?;
        // A running command is known only in ticks, so its figure may seem to step back.
        let now = [0, 1].map(|kind| now[kind].max(before[kind]));
        *last = Some(now);
        Some([0, 1].map(|kind| now[kind] - before[kind]))
    }
}

/// `None` if a task is gone, or the kernel keeps no such figure.
fn spent(scope: &Scope, place: &Place) -> Option<Spent> {
    let of_thread = |tid: &u32| of_task(&format!("/proc/{tid}/task/{tid}/stat"), false);
    match (scope, &place.thread, &place.cgroup) {
        (_, Some((tid, _)), _) => of_thread(tid),
        (Scope::Machine { cpus: None, .. }, _, Some(name)) if place.cpu.is_none() => {
            of_cgroup(name)
        }
        (_, _, Some(_)) => None,
        (Scope::Machine { cpus, .. }, ..) => {
            of_cpus(place.cpu.as_ref().map(std::slice::from_ref).or(cpus.as_deref()))
        }
        (Scope::Threads(tids), ..) => sum(tids.iter().map(of_thread)),
        (Scope::Processes(pids), ..) => {
            sum(pids.iter().map(|pid| of_task(&format!("/proc/{pid}/stat"), false)))
        }
        (Scope::Command { pid }, ..) => {
            // A child's times move to its parent when that waits for it, so the sum only grows.
            let family = with_descendants(&[*pid]).unwrap_or_default();
            let running = family.iter().filter_map(|it| of_task(&format!("/proc/{it}/stat"), true));
            let ended = children_times().map(|time| time.as_nanos() as u64);
            sum(running.chain([ended]).map(Some))
        }
    }
}

fn sum(mut all: impl Iterator<Item = Option<Spent>>) -> Option<Spent> {
    all.try_fold([0, 0], |[user, system], next| Some([user + next?[0], system + next?[1]]))
}

fn ticks(word: &str) -> Option<u64> {
    Some(word.parse::<u64>().ok()? * (1_000_000_000 / rustix::param::clock_ticks_per_second()))
}

fn of_task(path: &str, with_children: bool) -> Option<Spent> {
    let stat = fs::read(path).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name, in brackets, may hold anything. `utime` is the twelfth field after it.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(ticks);
    let mut pair = || Some([fields.next()??, fields.next()??]);
    sum([pair(), if with_children { pair() } else { Some([0, 0]) }].into_iter())
}

fn of_cpus(cpus: Option<&[u32]>) -> Option<Spent> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let of_line = |label: String| {
        let line = stat.lines().find_map(|line| line.strip_prefix(&label))?;
        let mut fields = line.split_whitespace().map(ticks);
        let [user, nice, system] = [(); 3].map(|()| fields.next().flatten());
        Some([user? + nice?, system?])
    };
    match cpus {
        Some(cpus) => sum(cpus.iter().map(|cpu| of_line(format!("cpu{cpu} ")))),
        None => of_line("cpu ".into()),
    }
}

fn of_cgroup(name: &str) -> Option<Spent> {
    let folder = Hierarchy::find().ok()?.resolve(name).ok()?.path;
    let stat = fs::read_to_string(folder.join("cpu.stat")).ok()?;
    let field = |key| stat.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok());
    Some([field("user_usec ")? * 1000, field("system_usec ")? * 1000])
}
