//! The copies of one program, and the figures that each method gives for them.

use std::io;
use std::os::fd::AsFd;

use libbpf_rs::libbpf_sys::{BPF_PROG_TYPE_EXT, BPF_PROG_TYPE_TRACING};
use perfdata::extension::{Notice, NoticeCode, NoticeSubject, program_kind_name};

use super::chains::Chains;
use super::probes::Probe;
use super::sampling::Estimate;
use super::select;
use crate::counters::{Basis, Method, Notices, Subject, Value};
use crate::sys::programs::{Loaded, Program, Runs};
use crate::sys::{Cause, bpf, btf};

pub struct Group {
    /// Never empty.
    pub copies: Vec<Copy>,
    /// One for each copy, or none.
    pub probes: Vec<Probe>,
    /// Its key in the sampler.
    pub sampled: Option<u32>,
}

pub struct Copy {
    pub loaded: Loaded,
    /// Only where it is needed, since it keeps the program from being unloaded.
    pub held: Option<Program>,
    pub unloaded: bool,
    /// The kernel's statistics as last read. Those in `loaded` are as last taken.
    latest: Runs,
}

#[derive(Clone, Copy)]
pub struct Figure {
    pub value: Value,
    pub coverage: f64,
    pub basis: Basis,
}

impl Figure {
    pub fn new(method: Method, value: Value) -> Self {
        let basis = Basis { method, runs: None, error: None, probe_cost: None, dropped: 0 };
        Self { value, coverage: 1.0, basis }
    }

    fn exact(method: Method, value: u64) -> Self {
        Self::new(method, Value::Counted(value as f64))
    }

    /// Without a sample nothing is known, unless the program never ran.
    fn estimated(estimate: Option<Estimate>, runs: Option<u64>) -> Self {
        let mut figure = Self::new(Method::Sampling, Value::NotCounted);
        if runs == Some(0) && estimate.is_none() {
            return Self::exact(Method::Statistics, 0);
        }
        if let Some(estimate) = estimate {
            figure.value = Value::Counted(estimate.value);
            figure.basis.error = Some(estimate.error());
            figure.basis.runs = runs.map(|runs| runs as f64);
        }
        figure
    }
}

impl Copy {
    pub fn new(loaded: Loaded, held: Option<Program>) -> Self {
        Self { latest: loaded.runs, loaded, held, unloaded: false }
    }

    pub fn read_statistics(&mut self) -> io::Result<()> {
        let info = match &self.held {
            Some(program) => bpf::program_info(program.as_fd()),
            None => bpf::program_by_id(self.loaded.id),
        };
        match info {
            Ok(info) => self.latest = Runs::of(&info),
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.unloaded = true,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Group {
    pub fn program(&self) -> &Loaded {
        &self.copies[0].loaded
    }

    pub fn subject(&self) -> Subject {
        let program = self.program();
        let ids = self.copies.iter().map(|copy| copy.loaded.id).collect();
        let (name, kind) = (program.name.clone(), program_kind_name(program.kind));
        Subject { name, kind, tag: select::tag(program), ids }
    }

    /// For messages.
    pub fn name(&self) -> String {
        match self.program() {
            Loaded { name, id, .. } if name.is_empty() => format!("program {id}"),
            program => program.name.clone(),
        }
    }

    pub fn about(&self, notice: Notice) -> Notice {
        notice.about(NoticeSubject::Programs(vec![self.name()]))
    }

    pub fn any(&self, test: impl Fn(&Loaded) -> bool) -> bool {
        self.copies.iter().any(|copy| test(&copy.loaded))
    }

    /// Whether some of its runs would escape the method in use.
    pub fn hides_runs(&self, chains: &Chains) -> bool {
        self.any(|program| chains.is_tail_called(program))
            || self.program().kind == BPF_PROG_TYPE_EXT && self.probes.is_empty()
    }

    /// The runs, the time, then each event that `costs` has a place for after the time's.
    pub fn probed(
        &mut self,
        costs: &[Option<f64>],
        notices: &mut Notices,
    ) -> Result<Vec<Figure>, Cause> {
        let copies = self.probes.iter_mut().map(Probe::take).collect::<Result<Vec<_>, _>>()?;
        let runs: u64 = copies.iter().map(|copy| copy.runs).sum();
        let mut figures = vec![Figure::exact(Method::Probes, runs)];
        for (index, &probe_cost) in costs.iter().enumerate() {
            // Copies may differ in cost, so each is scaled by itself where that is possible.
            let (mut value, mut measured, mut covered) = (0.0, 0, 0);
            for copy in copies.iter().filter(|copy| copy.runs > 0 && copy.sums[index].runs > 0) {
                let sum = copy.sums[index];
                value += sum.value as f64 * (copy.runs as f64 / sum.runs as f64);
                (measured, covered) = (measured + sum.runs.min(copy.runs), covered + copy.runs);
            }
            let (value, coverage) = match (runs, covered) {
                (0, _) => (Value::Counted(0.0), 1.0),
                (_, 0) => (Value::NotCounted, 0.0),
                _ => (
                    Value::Counted(value * (runs as f64 / covered as f64)),
                    measured as f64 / runs as f64,
                ),
            };
            let (dropped, runs) = (runs - measured, Some(runs as f64));
            let basis = Basis { method: Method::Probes, runs, error: None, probe_cost, dropped };
            figures.push(Figure { value, coverage, basis });
        }
        if figures.iter().any(|figure| figure.coverage < 0.99 && figure.basis.dropped > 1) {
            let text = format!(
                "runs of {} were dropped: they slept, were interrupted, held another counted program, \
                 or shared the hardware; the figures are scaled up from the other runs",
                self.name()
            );
            notices.give(self.about(Notice::warning(NoticeCode::RunsDropped, text)));
        }
        Ok(figures)
    }

    /// The runs, the time, then one figure for each of `events`. `clock` is the time by sampling.
    pub fn unprobed(
        &mut self,
        chains: &Chains,
        probe_cost: Option<f64>,
        clock: Option<Estimate>,
        events: impl Iterator<Item = Option<Estimate>>,
        notices: &mut Notices,
    ) -> Vec<Figure> {
        let (mut runs, mut time) = (0, 0);
        for copy in &mut self.copies {
            let before = std::mem::replace(&mut copy.loaded.runs, copy.latest);
            runs += copy.latest.count.saturating_sub(before.count);
            time += copy.latest.nanoseconds.saturating_sub(before.nanoseconds);
        }
        // Before Linux 5.12, which added this field, sleepable programs had no statistics.
        let may_lack_statistics = runs == 0
            && self.program().kind == BPF_PROG_TYPE_TRACING
            && !btf::has_field("bpf_prog_stats", "misses");
        let known = (!self.hides_runs(chains) && !may_lack_statistics).then_some(runs);
        let mut figures =
            vec![Figure::exact(Method::Statistics, runs), Figure::estimated(clock, known)];
        if known.is_some() {
            figures[1] = Figure::exact(Method::Statistics, time);
            figures[1].basis = Basis { runs: Some(runs as f64), probe_cost, ..figures[1].basis };
        } else if runs == 0 {
            figures[0].value = Value::NotCounted;
        }
        figures.extend(events.map(|estimate| Figure::estimated(estimate, known)));

        let own_time = time as f64 - runs as f64 * probe_cost.unwrap_or(0.0);
        let seen = clock.unwrap_or_default();
        if self.sampled.is_some() && seen.value + 4.0 * seen.error() + 5e6 < own_time / 2.0 {
            let text = format!(
                "sampling saw less than half of the bpf-time of {}: either it runs with interrupts \
                 off or makes tail calls, and the estimates are low, or it was preempted, and bpf-time is high",
                self.name()
            );
            notices.give(self.about(Notice::warning(NoticeCode::Undersampled, text)));
        }
        figures
    }

    /// Says what the figures include and leave out.
    pub fn explain(&self, chains: &Chains, notices: &mut Notices) {
        let name = self.name();
        if self.hides_runs(chains) {
            let role = match self.program().kind {
                BPF_PROG_TYPE_EXT => "a freplace program",
                _ => "a tail-call target",
            };
            let rest = match self.sampled {
                Some(_) => "its other figures are estimates",
                None => "its other figures leave them out too",
            };
            let text = format!("{name} is {role}, and bpf-runs leaves out such runs; {rest}");
            notices.give(self.about(Notice::warning(NoticeCode::RunsUnseen, text)));
        }
        if self.any(|program| chains.makes_tail_calls(program)) {
            let but = if self.sampled.is_some() { ", but its estimates do not" } else { "" };
            let text =
                format!("the figures of {name} include the programs that it tail-calls{but}");
            notices.give(self.about(Notice::note(NoticeCode::IncludesTailCalls, text)));
        }
        let is_certain = self.any(|program| chains.is_replaced(program));
        if is_certain || self.any(|program| chains.may_be_replaced(program)) {
            let verb = if is_certain { "include" } else { "may include" };
            let text = format!("the figures of {name} {verb} freplace programs that it calls");
            notices.give(self.about(Notice::note(NoticeCode::IncludesFreplace, text)));
        }
    }
}
