//! The kinds of core of a hybrid CPU, each with a PMU of its own, and what to open on them.
//!
//! A generic event such as `cycles` counts on one kind only. The high half of its config, the
//! extended type, says on which. Arm's PMUs take that since Linux 6.6. Before, the kernel picks the
//! PMU of the CPU that the event is opened on, or the first one for an event on no CPU.

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use perfdata::Attr;
use perfdata::attr::{flag, kind};

use super::Spec;
use super::pmu::{self, Pmu};
use crate::sys::perf_event::is_unsupported;
use crate::sys::{PerfEvent, Watch, cpus};

/// Opens an event on this thread, on one CPU or on any, and gives the kernel's answer.
pub(super) type Kernel<'a> = &'a dyn Fn(&Attr, Option<u32>) -> io::Result<()>;

#[derive(Debug, Default)]
pub struct Cores {
    /// Empty unless there are several.
    kinds: Vec<Kind>,
    has_extended_type: bool,
}

#[derive(Debug)]
struct Kind {
    name: String,
    pmu_type: u32,
    /// Arm lists offline CPUs too, and Intel does not.
    cpus: Vec<u32>,
    online: Vec<u32>,
}

/// One of the counters that together follow a thread over every kind of core.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Share {
    pub attr: Attr,
    pub cpu: Option<u32>,
}

impl Cores {
    /// As they were when first asked for.
    pub fn of_machine() -> &'static Self {
        static CORES: OnceLock<Cores> = OnceLock::new();
        CORES.get_or_init(Self::read)
    }

    /// As they are now.
    pub fn read() -> Self {
        let pmus = pmu::list(Path::new(pmu::SYSFS));
        Self::new(&pmus, &cpus::online().unwrap_or_default(), &ask_kernel)
    }

    pub(super) fn new(pmus: &[Pmu], online: &[u32], kernel: Kernel<'_>) -> Self {
        let kind = |pmu: &Pmu| {
            let cpus = pmu.core_cpus()?;
            let online = cpus.iter().copied().filter(|cpu| online.contains(cpu)).collect();
            Some(Kind { name: pmu.name.clone(), pmu_type: pmu.kind, cpus, online })
        };
        let kinds: Vec<Kind> = pmus.iter().filter_map(kind).collect();
        if kinds.len() < 2 {
            return Self::default();
        }
        let mut cores = Self { kinds, has_extended_type: true };
        let cycles = Attr { kind: kind::HARDWARE, ..Attr::default() };
        let is_taken = cores.running().any(|kind| cores.has(kind, &cycles, kernel));
        cores.has_extended_type = is_taken;
        cores
    }

    /// The kinds that have a CPU online.
    fn running(&self) -> impl Iterator<Item = &Kind> {
        self.kinds.iter().filter(|kind| !kind.online.is_empty())
    }

    fn has(&self, kind: &Kind, event: &Attr, kernel: Kernel<'_>) -> bool {
        let mut attr = Attr { kind: event.kind, config: event.config, ..Attr::default() };
        attr.set(flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV, true);
        let answer = kernel(&self.on_pmu(kind.pmu_type, attr), kind.online.first().copied());
        !answer.is_err_and(|error| is_unsupported(&error))
    }

    /// Makes a generic event count on the cores of one PMU, as far as its attributes can.
    pub(super) fn on_pmu(&self, pmu_type: u32, attr: Attr) -> Attr {
        match self.has_extended_type && is_generic(&attr) {
            true => Attr { config: attr.config | u64::from(pmu_type) << 32, ..attr },
            false => attr,
        }
    }

    /// Whether only the CPU that it is opened on keeps the event to one kind of core.
    pub fn needs_cpu(&self, spec: &Spec) -> bool {
        !self.kinds.is_empty() && !self.has_extended_type && is_generic(&spec.attr)
    }

    /// Whether the event stands for a part on each kind of core.
    fn spans(&self, spec: &Spec) -> bool {
        let is_of_cores = is_generic(&spec.attr) || spec.attr.kind == kind::RAW;
        !self.kinds.is_empty() && is_of_cores && spec.core_pmu.is_none()
    }

    /// Whether a sum over the kinds of core would mislead: a raw number means something else on
    /// each, and some lack a generic event that others have.
    pub(super) fn differ_on(&self, spec: &Spec, kernel: Kernel<'_>) -> bool {
        let some = |has| self.running().any(|kind| self.has(kind, &spec.attr, kernel) == has);
        self.spans(spec) && (spec.attr.kind == kind::RAW || some(true) && some(false))
    }

    /// Replaces each event that spans the kinds of core with its parts.
    pub fn split(&self, specs: &[Spec]) -> Vec<Spec> {
        let parts = |spec: &Spec| match self.spans(spec) {
            true => self.kinds.iter().map(|kind| self.part(kind, spec)).collect(),
            false => vec![spec.clone()],
        };
        let groups = specs.chunk_by(|_, next| next.joins_group);
        groups.flat_map(|group| regroup(group.iter().flat_map(parts).collect())).collect()
    }

    fn part(&self, kind: &Kind, whole: &Spec) -> Spec {
        let attr = match whole.attr.kind {
            kind::RAW => Attr { kind: kind.pmu_type, ..whole.attr },
            _ => self.on_pmu(kind.pmu_type, whole.attr),
        };
        let (name, cpus) = (part_name(&kind.name, &whole.name), Some(kind.cpus.clone()));
        Spec { name, attr, cpus, core_pmu: Some(kind.pmu_type), ..whole.clone() }
    }

    /// Gives a part the CPUs that its PMU has gained.
    pub fn update_cpus(&self, spec: &mut Spec) {
        if let Some(kind) = self.kinds.iter().find(|kind| spec.core_pmu == Some(kind.pmu_type)) {
            spec.cpus = Some(kind.cpus.clone());
        }
    }

    /// `None` if the event depends on the kind of core, and no PMU lists the CPU.
    fn on_cpu(&self, attr: Attr, cpu: u32) -> Option<Attr> {
        if !self.has_extended_type || !is_generic(&attr) {
            return Some(attr);
        }
        let kind = self.kinds.iter().find(|kind| kind.cpus.contains(&cpu))?;
        Some(self.on_pmu(kind.pmu_type, attr))
    }

    /// The most counters that [`Cores::on_thread`] gives.
    pub fn most_shares(&self) -> usize {
        let shares = |kind: &Kind| if self.has_extended_type { 1 } else { kind.online.len() };
        self.running().map(shares).sum::<usize>().max(1)
    }

    /// The counters that a thread needs for an event of `group`. Each member gets as many, in the
    /// same order.
    pub fn on_thread(&self, attr: Attr, group: &[Spec]) -> Vec<Share> {
        if let Some(spec) = group.iter().find(|spec| self.needs_cpu(spec)) {
            let cpus = self.running().flat_map(|kind| &kind.online);
            let cpus = cpus.filter(|&&cpu| spec.opens_on(cpu));
            cpus.map(|&cpu| Share { attr, cpu: Some(cpu) }).collect()
        } else if group.iter().any(|spec| self.spans(spec)) {
            // x86 refuses an event for a PMU whose CPUs are all offline.
            let share = |kind: &Kind| Share { attr: self.on_pmu(kind.pmu_type, attr), cpu: None };
            self.running().map(share).collect()
        } else {
            vec![Share { attr, cpu: None }]
        }
    }
}

/// What to open on one CPU of this machine to count an event there.
pub fn for_cpu(attr: Attr, cpu: u32) -> Attr {
    let known = Cores::of_machine().on_cpu(attr, cpu);
    known.or_else(|| Cores::read().on_cpu(attr, cpu)).unwrap_or(attr)
}

pub(super) fn ask_kernel(attr: &Attr, cpu: Option<u32>) -> io::Result<()> {
    PerfEvent::open(attr, Watch::Thread { tid: 0, cpu }, None).map(drop)
}

/// Whether it is a hardware or cache event that names no PMU.
fn is_generic(attr: &Attr) -> bool {
    matches!(attr.kind, kind::HARDWARE | kind::CACHE) && attr.config >> 32 == 0
}

/// As in perf, `cycles:u` becomes `cpu_core/cycles/u`, and `cycles/a=1/` `cpu_core/cycles,a=1/`.
fn part_name(pmu: &str, whole: &str) -> String {
    match (whole.split_once('/'), whole.split_once(':')) {
        (Some((event, rest)), _) if rest.starts_with('/') => format!("{pmu}/{event}{rest}"),
        (Some((event, rest)), _) => format!("{pmu}/{event},{rest}"),
        (None, Some((event, modifiers))) => format!("{pmu}/{event}/{modifiers}"),
        (None, None) => format!("{pmu}/{whole}/"),
    }
}

/// The kernel groups only events of one hardware PMU, so a group that spans several becomes one
/// group for each. Software events stay with the first.
pub(super) fn regroup(members: Vec<Spec>) -> Vec<Spec> {
    let pmu = |spec: &Spec| spec.core_pmu.or(spec.uncore.then_some(spec.attr.kind));
    let first = members.iter().find_map(pmu);
    let mut groups: Vec<(Option<u32>, Vec<Spec>)> = Vec::new();
    for spec in members {
        let key = pmu(&spec).or(first);
        match groups.iter_mut().find(|group| group.0 == key) {
            Some((_, group)) => {
                let mut member = Spec { joins_group: true, ..spec };
                // Only a leader may carry these.
                member.attr.set(flag::PINNED | flag::EXCLUSIVE, false);
                group.push(member);
            }
            None => groups.push((key, vec![Spec { joins_group: false, ..spec }])),
        }
    }
    groups.into_iter().flat_map(|group| group.1).collect()
}
