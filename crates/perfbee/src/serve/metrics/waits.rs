//! The time that each cgroup's threads spend blocked, and waiting for a CPU.

use std::time::Instant;

use analysis::text::printable;
use analysis::{Notice, NoticeCode};
use capture::offcpu::{CgroupWaits, LATENCY_BOUNDS};
use capture::target::Scope;
use rustc_hash::FxHashMap;

use super::cgroups::{Chosen, crowded_out};
use super::series::{Limits, Series};
use crate::serve::exposition::{Exposition, seconds};

pub struct Waits {
    kernel: CgroupWaits,
    chosen: Chosen,
    /// With tasks as the target, only the cgroups that they have been in get series.
    shows_idle: bool,
    /// By id, as of the last poll, since a cgroup's last waits are read after it is gone.
    names: FxHashMap<u64, String>,
    series: Series<String, Sum>,
    missed: u64,
}

#[derive(Default)]
struct Sum {
    blocked: u64,
    runnable: u64,
    latencies: [u64; LATENCY_BOUNDS.len() + 1],
}

impl Waits {
    pub fn start(
        scope: &Scope,
        inherit: bool,
        depth: usize,
        limits: Limits,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            chosen: Chosen::new(scope, depth)?,
            kernel: CgroupWaits::start(scope, inherit)?,
            shows_idle: matches!(scope, Scope::Machine { .. }),
            names: FxHashMap::default(),
            series: Series::new(limits),
            missed: 0,
        })
    }

    pub fn poll(&mut self) -> anyhow::Result<Vec<Notice>> {
        let accrued = self.kernel.take()?;
        self.series.begin_pass(Instant::now());
        let mut is_full = false;
        let before = std::mem::take(&mut self.names);
        for cgroup in self.chosen.list() {
            let name = printable(&cgroup.name).into_owned();
            if self.shows_idle {
                is_full |= self.series.see(&name).is_none();
            }
            self.names.insert(cgroup.id, name);
        }
        for waited in &accrued.cgroups {
            let ids = waited.ids.iter().rev();
            for name in ids.filter_map(|id| self.names.get(id).or(before.get(id))) {
                let Some(sum) = self.series.see(name) else {
                    is_full = true;
                    continue;
                };
                sum.blocked += waited.blocked;
                sum.runnable += waited.runnable;
                sum.latencies.iter_mut().zip(waited.latencies).for_each(|(sum, more)| *sum += more);
            }
        }
        self.missed += accrued.missed;
        let text = "some waits were not counted, because a table in the kernel was full";
        let missed = (accrued.missed > 0).then(|| Notice::warning(NoticeCode::WaitsMissed, text));
        Ok(missed.into_iter().chain(is_full.then(crowded_out)).collect())
    }

    pub fn expose(&self, out: &mut Exposition) {
        let help = "Time that a cgroup's threads were blocked or asleep, summed over threads.";
        out.counter("perfbee_cgroup_blocked_seconds_total", help);
        for (name, sum) in self.series.iter() {
            out.value(&[("cgroup", name)], seconds(sum.blocked));
        }
        let help = "How long a cgroup's threads waited for a CPU once they could run.";
        out.histogram("perfbee_cgroup_run_queue_latency_seconds", help);
        let bounds = LATENCY_BOUNDS.iter().map(|&bound| seconds(bound).to_string());
        let bounds: Vec<_> = bounds.chain(["+Inf".into()]).collect();
        for (name, sum) in self.series.iter() {
            let mut count = 0;
            for (bound, waits) in bounds.iter().zip(sum.latencies) {
                count += waits;
                out.part("_bucket", &[("cgroup", name), ("le", bound)], count);
            }
            out.part("_sum", &[("cgroup", name)], seconds(sum.runnable));
            out.part("_count", &[("cgroup", name)], count);
        }
        out.counter("perfbee_missed_waits_total", "Waits that were not counted.")
            .value(&[], self.missed);
    }
}
