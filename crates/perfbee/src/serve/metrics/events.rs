//! Events in each cgroup, from the counters that all perfbee processes share.

use std::sync::Arc;
use std::time::Instant;

use analysis::text::printable;
use analysis::{Notice, NoticeCode};
use anyhow::{bail, ensure};
use capture::counters::{Cgroups, Counters, Request, Shared, Value};
use capture::event;
use capture::target::Scope;

use super::cgroups::{Chosen, crowded_out};
use super::series::{Limits, Series};
use crate::serve::exposition::Exposition;

const DEFAULT_EVENTS: &str = "task-clock,context-switches,page-faults";

pub struct Events {
    pub counters: Shared,
    names: Vec<String>,
    /// By cgroup, and then by event.
    series: Series<String, Vec<Sum>>,
}

#[derive(Default, Clone)]
struct Sum {
    count: f64,
    /// The part of it that stands for time in which another event had the hardware.
    estimated: f64,
}

impl Events {
    pub fn start(
        lists: &[String],
        scope: &Scope,
        inherit: bool,
        depth: usize,
        limits: Limits,
    ) -> anyhow::Result<Self> {
        let list = if lists.is_empty() { DEFAULT_EVENTS.into() } else { lists.join(",") };
        let specs = event::parse(&list)?;
        let names: Vec<_> = specs.iter().map(|spec| spec.name.clone()).collect();
        for (index, name) in names.iter().enumerate() {
            ensure!(!names[..index].contains(name), "-e names {name} twice");
        }
        let request = match scope {
            Scope::Machine { .. } => {
                let chosen = Chosen::new(scope, depth)?;
                let cgroups = Cgroups::Matching(Arc::new(move |name: &str| chosen.has(name)));
                Request { cgroups, ..Request::new(specs, scope.clone()) }
            }
            _ => Request { inherit, ..Request::new(specs, scope.clone()) },
        };
        let mut counters = Shared::open(&request)?;
        counters.start()?;
        let mut events = Self { counters, names, series: Series::new(limits) };
        events.read()?;
        Ok(events)
    }

    pub fn poll(&mut self) -> anyhow::Result<Vec<Notice>> {
        let mut notices = self.read()?;
        notices.extend(self.counters.notices());
        Ok(notices)
    }

    fn read(&mut self) -> anyhow::Result<Vec<Notice>> {
        let readings = self.counters.take()?;
        self.series.begin_pass(Instant::now());
        let (mut is_full, mut is_multiplexed) = (false, false);
        for reading in readings {
            let count = match reading.value {
                Value::Counted(count) => count,
                Value::NotCounted => 0.0,
                Value::Unsupported => {
                    bail!("this machine cannot count {}", self.names[reading.event])
                }
            };
            is_multiplexed |= reading.coverage < 1.0;
            let name = printable(reading.place.cgroup.as_deref().unwrap_or("/")).into_owned();
            let Some(sums) = self.series.see(&name) else {
                is_full = true;
                continue;
            };
            sums.resize(self.names.len(), Sum::default());
            sums[reading.event].count += count;
            sums[reading.event].estimated += count * (1.0 - reading.coverage);
        }
        let text =
            "there are too few hardware counters, so counts are estimates; choose fewer with -e";
        let multiplexed = is_multiplexed.then(|| Notice::warning(NoticeCode::Multiplexed, text));
        Ok(multiplexed.into_iter().chain(is_full.then(crowded_out)).collect())
    }

    pub fn expose(&self, out: &mut Exposition) {
        let rows = self.series.iter().flat_map(|(cgroup, sums)| {
            let sums = self.names.iter().zip(sums);
            sums.map(move |(event, sum)| ([("cgroup", &**cgroup), ("event", &**event)], sum))
        });
        out.counter("perfbee_cgroup_events_total", "Events in a cgroup. Clocks count nanoseconds.");
        rows.clone().for_each(|(labels, sum)| out.value(&labels, sum.count.round()));
        let help = "The part of perfbee_cgroup_events_total that was scaled up, not counted.";
        out.counter("perfbee_cgroup_estimated_events_total", help);
        for (labels, sum) in rows.filter(|(_, sum)| sum.estimated > 0.0) {
            out.value(&labels, sum.estimated.round());
        }
    }
}
