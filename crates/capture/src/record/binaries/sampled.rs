//! Finds out which mapped files the samples touch.
//!
//! Records come ring by ring, not in order of time. So a round's addresses are looked up in all that
//! their process had mapped around then, and again a round later. That errs toward a needless copy.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use perfdata::Sample;
use rustc_hash::{FxHashMap, FxHashSet};

const PAGE_SHIFT: u32 = 12;
/// Above this, arm64 signs its return addresses.
const ADDRESS_MASK: u64 = if cfg!(target_arch = "aarch64") { (1 << 48) - 1 } else { u64::MAX };
const USER_CODE: Range<u64> = 0x1000..1 << 56;
/// What has gone is remembered for at least this many rounds, and this long.
const ROUNDS_KEPT: u64 = 3;
const KEPT_NS: u64 = 200_000_000;
/// A process that is not followed has no exit record.
const SWEEP_NS: u64 = 2_000_000_000;

pub enum Change<F> {
    /// Without a file if that needs no watching.
    Map(Range<u64>, Option<Arc<F>>),
    Fork {
        parent: u32,
    },
    Exec,
    /// Of the main thread. Others may run on.
    Exit,
}

/// The end and the file of each mapping, by its start. A child shares its parent's.
type Mappings<F> = Arc<BTreeMap<u64, (u64, Arc<F>)>>;

#[derive(Clone, Copy)]
struct Moment {
    round: u64,
    time: u64,
}

struct Process<F> {
    mappings: Mappings<F>,
    former: Vec<(Moment, Mappings<F>)>,
    has_exited: bool,
}

impl<F> Process<F> {
    fn replace(&mut self, mappings: Mappings<F>, now: Moment) {
        let former = std::mem::replace(&mut self.mappings, mappings);
        self.former.extend((!former.is_empty()).then_some((now, former)));
    }

    fn map(&mut self, range: Range<u64>, file: Option<Arc<F>>, now: Moment) {
        let below = self.mappings.range(..range.end).rev();
        let overlapped = below.take_while(|(_, old)| old.0 > range.start);
        let gone: BTreeMap<_, _> = overlapped.map(|(start, old)| (*start, old.clone())).collect();
        if gone.is_empty() && file.is_none() {
            return;
        }
        let mappings = Arc::make_mut(&mut self.mappings);
        for (&start, (end, old)) in &gone {
            mappings.remove(&start);
            let rests = [(start, range.start), (range.end, *end)].into_iter();
            let rests = rests.filter(|(start, end)| start < end);
            mappings.extend(rests.map(|(start, end)| (start, (end, old.clone()))));
        }
        mappings.extend(file.map(|file| (range.start, (range.end, file))));
        // A process may map the same few files a thousand times in a round.
        let is_known = |former: &Mappings<F>| {
            let same = |a: &(u64, Arc<F>), b: &(u64, Arc<F>)| a.0 == b.0 && Arc::ptr_eq(&a.1, &b.1);
            gone.iter().all(|(start, old)| former.get(start).is_some_and(|it| same(it, old)))
        };
        match self.former.iter_mut().find(|it| !gone.is_empty() && is_known(&it.1)) {
            Some((then, _)) => *then = now,
            None => self.former.extend((!gone.is_empty()).then(|| (now, Arc::new(gone)))),
        }
    }
}

/// A file is dropped soon after the last process that maps it has gone.
pub struct Sampled<F> {
    changes: Vec<(u64, u32, Change<F>)>,
    processes: FxHashMap<u32, Process<F>>,
    pages: FxHashSet<(u32, u64)>,
    earlier_pages: FxHashSet<(u32, u64)>,
    round: u64,
    swept: u64,
}

impl<F> Sampled<F> {
    pub fn new() -> Self {
        Self {
            changes: Vec::new(),
            processes: FxHashMap::default(),
            pages: FxHashSet::default(),
            earlier_pages: FxHashSet::default(),
            round: 0,
            swept: 0,
        }
    }

    pub fn change(&mut self, time: u64, pid: u32, change: Change<F>) {
        self.changes.push((time, pid, change));
    }

    /// A copy of the stack is not unwound here, so any word of it may be a caller.
    pub fn sample(&mut self, sample: &Sample<'_>) {
        let mut last = 0;
        let mut add = |word: u64| {
            let address = if word >> 55 & 1 == 0 { word & ADDRESS_MASK } else { word };
            let page = address >> PAGE_SHIFT;
            if USER_CODE.contains(&address) && std::mem::replace(&mut last, page) != page {
                self.pages.insert((sample.pid, page));
            }
        };
        add(sample.ip);
        let words = [sample.callchain, sample.frame_pointer_chain, sample.user_regs];
        words.into_iter().flat_map(|words| words.iter()).for_each(&mut add);
        sample.user_stack.as_chunks().0.iter().for_each(|word| add(u64::from_le_bytes(*word)));
    }

    /// Tells each file that was touched, maybe several times. Every change up to the time `until`
    /// must have come.
    pub fn look_up(&mut self, until: u64, mut touched: impl FnMut(&Arc<F>)) {
        self.changes.sort_by_key(|change| change.0);
        let due = self.changes.partition_point(|change| change.0 <= until);
        for (time, pid, change) in self.changes.drain(..due) {
            let now = Moment { round: self.round, time };
            let inherited = match change {
                Change::Fork { parent } => self.processes.get(&parent),
                _ => None,
            };
            let inherited = inherited.map(|parent| parent.mappings.clone());
            let process = self.processes.entry(pid).or_insert_with(|| Process {
                mappings: Arc::default(),
                former: Vec::new(),
                has_exited: false,
            });
            process.has_exited = matches!(change, Change::Exit);
            match change {
                Change::Map(range, file) => process.map(range, file, now),
                Change::Fork { .. } | Change::Exec => {
                    process.replace(inherited.unwrap_or_default(), now)
                }
                Change::Exit => {}
            }
        }
        for &(pid, page) in self.pages.iter().chain(&self.earlier_pages) {
            let Some(process) = self.processes.get(&pid) else { continue };
            let address = page << PAGE_SHIFT;
            for mappings in process.former.iter().map(|it| &it.1).chain([&process.mappings]) {
                let below = mappings.range(..=address).next_back();
                below.filter(|(_, it)| address < it.0).inspect(|(_, it)| touched(&it.1));
            }
        }
    }

    /// Forgets old addresses, and what has long gone.
    pub fn end_round(&mut self, time: u64, is_running: impl Fn(u32) -> bool) {
        std::mem::swap(&mut self.pages, &mut self.earlier_pages);
        self.pages.clear();
        self.round += 1;
        let now = Moment { round: self.round, time };
        let sweeps = time.saturating_sub(self.swept) >= SWEEP_NS;
        self.swept = if sweeps { time } else { self.swept };
        self.processes.retain(|&pid, process| {
            if (sweeps || process.has_exited) && !process.mappings.is_empty() && !is_running(pid) {
                process.replace(Arc::default(), now);
            }
            process.former.retain(|(then, _)| {
                now.round - then.round < ROUNDS_KEPT || time.saturating_sub(then.time) < KEPT_NS
            });
            !process.mappings.is_empty() || !process.former.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use perfdata::Words;

    use super::*;

    fn map(page: u64, name: char) -> Change<char> {
        Change::Map(page << 12..(page + 2) << 12, Some(Arc::new(name)))
    }

    fn sample(sampled: &mut Sampled<char>, pid: u32, page: u64) {
        sampled.sample(&Sample { pid, ip: page << 12 | 8, ..Sample::default() });
    }

    fn round(sampled: &mut Sampled<char>, until: u64) -> String {
        let mut touched = BTreeSet::new();
        sampled.look_up(until, |file| touched.extend([**file]));
        sampled.end_round(until, |_| true);
        touched.into_iter().collect()
    }

    #[test]
    fn callers_count_whether_in_a_chain_a_register_or_a_copy_of_the_stack() {
        let mut sampled = Sampled::new();
        for (page, name) in (10..).step_by(10).zip("abcde".chars()) {
            sampled.change(0, 1, map(page, name));
        }
        let [chain, register, stack] = [20_u64, 31, 40].map(|page| (page << 12).to_le_bytes());
        let (callchain, user_regs) = (Words::new(&chain), Words::new(&register));
        let stacks = Sample { callchain, user_regs, user_stack: &stack, ..Sample::default() };
        sampled.sample(&Sample { pid: 1, ip: 10 << 12, ..stacks });
        sample(&mut sampled, 2, 50);
        sample(&mut sampled, 1, 52);
        assert_eq!(round(&mut sampled, 1), "abcd");
    }

    #[test]
    fn a_sample_may_come_before_the_fork_and_that_before_the_parents_mapping() {
        let mut sampled = Sampled::new();
        sample(&mut sampled, 2, 10);
        sampled.change(7, 2, Change::Fork { parent: 1 });
        assert_eq!(round(&mut sampled, 5), "");
        sampled.change(6, 1, map(10, 'a'));
        assert_eq!(round(&mut sampled, 10), "a");
    }

    #[test]
    fn what_is_replaced_counts_for_a_while() {
        let mut sampled = Sampled::new();
        sampled.change(1, 1, map(10, 'a'));
        sampled.change(2, 1, Change::Exec);
        sampled.change(3, 1, map(10, 'b'));
        sampled.change(4, 1, map(9, 'c'));
        sample(&mut sampled, 1, 10);
        assert_eq!(round(&mut sampled, 5), "abc");
        (0..ROUNDS_KEPT).for_each(|_| drop(round(&mut sampled, SWEEP_NS)));
        sample(&mut sampled, 1, 10);
        sample(&mut sampled, 1, 11);
        assert_eq!(round(&mut sampled, SWEEP_NS), "bc");
    }

    #[test]
    fn a_file_is_let_go_after_its_last_process() {
        let (mut sampled, file) = (Sampled::new(), Arc::new('a'));
        sampled.change(1, 1, Change::Map(0x1000..0x2000, Some(file.clone())));
        sampled.change(2, 2, Change::Fork { parent: 1 });
        sampled.change(3, 1, Change::Exit);
        sampled.look_up(3, |_| {});
        (1..9).for_each(|step| sampled.end_round(step * SWEEP_NS, |pid| pid == 2));
        assert_eq!(Arc::strong_count(&file), 2);
        (9..18).for_each(|step| sampled.end_round(step * SWEEP_NS, |_| false));
        assert_eq!(Arc::strong_count(&file), 1);
    }
}
