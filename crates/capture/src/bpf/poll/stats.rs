//! The kernel's count and time of runs. They vanish with their program, so they are read often.

use perfdata::extension::BpfStats;
use rustc_hash::FxHashMap;

use crate::sys::bpf::{self, Object};
use crate::sys::clock;
use crate::sys::programs::Runs;

/// The time from one report to the next.
const RECORDED_NS: u64 = 500_000_000;
const LIVE_NS: u64 = 200_000_000;

pub struct Stats {
    clockid: i32,
    /// A live view divides by the time between two entries, so it gets unchanged ones too.
    live: bool,
    started: u64,
    reported: u64,
    programs: FxHashMap<u32, Tracked>,
    gone: Vec<BpfStats>,
}

struct Tracked {
    /// What was counted before the recording.
    base: Runs,
    latest: BpfStats,
    /// The runs in its last entry.
    reported_runs: Option<u64>,
}

impl Stats {
    pub fn start(clockid: i32, live: bool) -> Self {
        let started = clock::now(clockid);
        let mut stats = Self {
            clockid,
            live,
            started,
            reported: started,
            programs: FxHashMap::default(),
            gone: Vec::new(),
        };
        stats.read(true);
        stats
    }

    fn read(&mut self, is_first: bool) {
        let Ok(ids) = Object::Program.ids() else { return };
        let gone = self.programs.extract_if(|id, _| ids.binary_search(id).is_err());
        self.gone.extend(gone.map(|(_, tracked)| BpfStats { partial: true, ..tracked.latest }));
        for id in ids {
            let Ok(info) = bpf::program_by_id(id) else {
                continue;
            };
            let (runs, now) = (Runs::of(&info), clock::now(self.clockid));
            let tracked = self.programs.entry(id).or_insert_with(|| {
                let age = clock::now(libc::CLOCK_BOOTTIME).saturating_sub(info.load_time);
                let (base, from) = match is_first {
                    true => (runs, now),
                    false => (Runs::default(), now.saturating_sub(age).max(self.started)),
                };
                let latest = BpfStats { program: id, from, ..BpfStats::default() };
                Tracked { base, latest, reported_runs: None }
            });
            let Tracked { base, latest, .. } = tracked;
            latest.until = now;
            latest.runs = runs.count.saturating_sub(base.count);
            latest.nanoseconds = runs.nanoseconds.saturating_sub(base.nanoseconds);
            latest.recursion_misses = runs.recursion_misses.saturating_sub(base.recursion_misses);
        }
    }

    /// Returns what has changed, if it is time to report.
    pub fn poll(&mut self) -> Option<Vec<BpfStats>> {
        self.read(false);
        let now = clock::now(self.clockid);
        if now.saturating_sub(self.reported) < if self.live { LIVE_NS } else { RECORDED_NS } {
            return None;
        }
        self.reported = now;
        let mut changed = std::mem::take(&mut self.gone);
        for tracked in self.programs.values_mut() {
            let before = tracked.reported_runs.replace(tracked.latest.runs);
            if self.live || before != Some(tracked.latest.runs) {
                changed.push(tracked.latest);
            }
        }
        Some(changed).filter(|changed| !changed.is_empty())
    }

    pub fn finish(mut self) -> Vec<BpfStats> {
        self.read(false);
        self.gone.extend(self.programs.values().map(|tracked| tracked.latest));
        self.gone
    }
}
