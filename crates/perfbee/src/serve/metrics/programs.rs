//! The kernel's count and time of each BPF program's runs, with copies summed.

use std::collections::BTreeMap;
use std::time::Instant;

use analysis::programs::{KERNEL_NAME_LEN, with_tag, without_tag};
use analysis::text::printable;
use analysis::{Notice, NoticeCode};
use capture::sys::programs::{self, Loaded, Program, Runs, StatsGuard};
use perfdata::extension::program_kind_name;

use super::series::{Limits, Series};
use crate::serve::exposition::{Exposition, seconds};

/// The name and type of the programs for which there is no room.
const OTHER: &str = "[other]";
const OURS: &str = "perfbee_";

pub struct Programs {
    _enabled: StatsGuard,
    /// Names, starts of names and ids. Empty is all.
    wanted: Vec<String>,
    /// Those that no program has matched, until they are reported.
    unmatched: Vec<String>,
    /// By id. Those that are not wanted are `None`.
    loaded: BTreeMap<u32, Option<Tracked>>,
    newest_id: Option<u32>,
    series: Series<(String, String), Sum>,
    other: Sum,
    own_nanoseconds: u64,
    unloaded: u64,
    missed: u64,
}

struct Tracked {
    /// Its name and type, if it is wanted for more than perfbee's own cost.
    labels: Option<(String, String)>,
    /// Its tag, if the kernel may have cut its name.
    cut_tag: Option<[u8; 8]>,
    is_ours: bool,
    counted: Runs,
}

#[derive(Default)]
struct Sum {
    runs: Runs,
    copies: u64,
}

impl Programs {
    pub fn start(wanted: &[String], limits: Limits) -> anyhow::Result<Self> {
        let mut programs = Self {
            _enabled: StatsGuard::enable()?,
            wanted: wanted.to_vec(),
            unmatched: wanted.to_vec(),
            loaded: BTreeMap::new(),
            newest_id: None,
            series: Series::new(limits),
            other: Sum::default(),
            own_nanoseconds: 0,
            unloaded: 0,
            missed: 0,
        };
        programs.list(true)?;
        Ok(programs)
    }

    fn list(&mut self, is_first: bool) -> anyhow::Result<()> {
        let ids = programs::ids()?;
        let gone = self.loaded.extract_if(.., |id, _| ids.binary_search(id).is_err());
        self.unloaded += gone.filter_map(|(_, tracked)| tracked?.labels).count() as u64;
        for id in ids {
            if self.loaded.contains_key(&id) {
                continue;
            }
            let Ok(program) = Program::by_id(id).and_then(|it| it.describe()) else { continue };
            // Ids count up, so a gap is programs that came and went between two listings.
            if let Some(newest) = self.newest_id.replace(id).filter(|_| !is_first) {
                self.missed += u64::from(id.saturating_sub(newest).saturating_sub(1));
            }
            let counted = if is_first { program.runs } else { Runs::default() };
            let (labels, is_ours) = (self.labels(&program), program.name.starts_with(OURS));
            let is_followed = labels.is_some() || is_ours;
            let cut_tag = may_be_cut(&program).then_some(program.tag);
            let tracked = Tracked { labels, cut_tag, is_ours, counted };
            self.loaded.insert(id, is_followed.then_some(tracked));
        }
        tell_apart(self.loaded.values_mut().flatten());
        Ok(())
    }

    fn labels(&mut self, program: &Loaded) -> Option<(String, String)> {
        let name = match program.name.as_str() {
            "" => format!("{:016x}", u64::from_be_bytes(program.tag)),
            name => printable(name).into_owned(),
        };
        let matches = |wanted: &String| match wanted.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None if wanted.contains('#') => *wanted == with_tag(&name, program.tag),
            None if may_be_cut(program) && wanted.starts_with(&name) => true,
            None => *wanted == name || wanted.parse() == Ok(program.id),
        };
        self.unmatched.retain(|wanted| !matches(wanted));
        let is_wanted = self.wanted.is_empty() || self.wanted.iter().any(matches);
        is_wanted.then(|| (name, program_kind_name(program.kind).to_string()))
    }

    pub fn poll(&mut self) -> anyhow::Result<Vec<Notice>> {
        self.list(false)?;
        self.series.begin_pass(Instant::now());
        self.series.values_mut().chain([&mut self.other]).for_each(|sum| sum.copies = 0);
        for (&id, tracked) in &mut self.loaded {
            let Some(Tracked { labels, is_ours, counted, .. }) = tracked else { continue };
            let Ok(runs) = Program::by_id(id).and_then(|program| program.runs()) else { continue };
            let before = std::mem::replace(counted, runs);
            let nanoseconds = runs.nanoseconds.saturating_sub(before.nanoseconds);
            self.own_nanoseconds += if *is_ours { nanoseconds } else { 0 };
            if let Some(labels) = labels {
                let sum = self.series.see(labels).unwrap_or(&mut self.other);
                sum.copies += 1;
                sum.runs.count += runs.count.saturating_sub(before.count);
                sum.runs.nanoseconds += nanoseconds;
                sum.runs.recursion_misses +=
                    runs.recursion_misses.saturating_sub(before.recursion_misses);
            }
        }
        let text = "some programs are summed as `[other]`; raise --max-series, or choose with -b";
        let full = (self.other.copies > 0).then(|| Notice::warning(NoticeCode::SeriesFull, text));
        let unmatched: Vec<_> = self.unmatched.drain(..).map(|name| format!("`{name}`")).collect();
        let text = format!("no loaded program matches {} of -b yet", unmatched.join(" or "));
        let unmatched =
            (!unmatched.is_empty()).then(|| Notice::warning(NoticeCode::FilterUnmatched, text));
        Ok(full.into_iter().chain(unmatched).collect())
    }

    pub fn expose(&self, out: &mut Exposition) {
        let named = self.series.iter().map(|((name, kind), sum)| (&**name, &**kind, sum));
        let rows = named.chain([(OTHER, OTHER, &self.other)]);
        let each = |out: &mut Exposition, value: fn(&Sum) -> f64| {
            for (name, kind, sum) in rows.clone() {
                out.value(&[("program", name), ("type", kind)], value(sum));
            }
        };
        each(out.counter("perfbee_bpf_runs_total", "Runs of a BPF program."), |sum| {
            sum.runs.count as f64
        });
        let help = "Time in a BPF program, with its helpers and tail calls.";
        each(out.counter("perfbee_bpf_cpu_seconds_total", help), |sum| {
            seconds(sum.runs.nanoseconds)
        });
        let help = "Runs that the kernel skipped because the program was running already.";
        each(out.counter("perfbee_bpf_recursion_misses_total", help), |sum| {
            sum.runs.recursion_misses as f64
        });
        each(out.gauge("perfbee_bpf_copies", "Loaded programs of this name and type."), |sum| {
            sum.copies as f64
        });
        let help = "Programs unloaded. The runs of their last second are not counted.";
        out.counter("perfbee_bpf_unloaded_programs_total", help).value(&[], self.unloaded);
        let help = "Programs that came and went unseen. None of their runs are counted.";
        out.counter("perfbee_bpf_missed_programs_total", help).value(&[], self.missed);
        out.counter("perfbee_own_bpf_cpu_seconds_total", "Time in perfbee's own BPF programs.")
            .value(&[], seconds(self.own_nanoseconds));
    }
}

fn may_be_cut(program: &Loaded) -> bool {
    program.btf_id == 0 && program.name.len() == KERNEL_NAME_LEN
}

/// Adds the tag to each cut name that different programs have. It then stays, so that a series
/// does not change back when the other program goes.
fn tell_apart<'a>(all: impl Iterator<Item = &'a mut Tracked>) {
    let mut by_name = BTreeMap::<String, Vec<(&mut String, [u8; 8])>>::new();
    for tracked in all {
        if let (Some((name, _)), Some(tag)) = (&mut tracked.labels, tracked.cut_tag) {
            by_name.entry(without_tag(name).to_owned()).or_default().push((name, tag));
        }
    }
    for (cut, alike) in by_name {
        if alike.iter().any(|(name, tag)| **name != cut || *tag != alike[0].1) {
            alike.into_iter().for_each(|(name, tag)| *name = with_tag(&cut, tag));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_different_programs_with_one_cut_name_get_their_tags() {
        let mut all = [("a", 1), ("a", 1), ("b", 2), ("b", 3)].map(|(name, tag)| Tracked {
            labels: Some((name.into(), "xdp".into())),
            cut_tag: Some([0, 0, 0, 0, 0, 0, 0, tag]),
            is_ours: false,
            counted: Runs::default(),
        });
        tell_apart(all.iter_mut());
        tell_apart(all[..3].iter_mut());
        let names = all.map(|tracked| tracked.labels.unwrap().0);
        assert_eq!(names, ["a", "a", "b#0000000000000002", "b#0000000000000003"]);
    }
}
