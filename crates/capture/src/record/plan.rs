//! Turns event names and options into the attributes that are opened.

use std::io;

use perfdata::attr::{field, flag, kind};
use perfdata::extension::{Notice, NoticeCode};
use perfdata::features::Group;
use perfdata::{Attr, Event};
use rustc_hash::FxHashSet;

use super::Error;
use crate::event::{self, Cores, Spec};
use crate::source::{CallGraph, Options, Rate};
use crate::sys::Cause;
use crate::sys::explain::perf_open_failure;
use crate::sys::perf_event::join_recording;
use crate::sys::settings::sysctl;
use crate::target::Scope;

const DEFAULT_FREQUENCY: u64 = 4000;
/// The kernel's timer fires no faster, but its samples would still claim the shorter period.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;
const SIDE_BAND: u64 =
    flag::MMAP | flag::MMAP2 | flag::BUILD_ID | flag::COMM | flag::COMM_EXEC | flag::TASK;

/// The general registers, without the segment registers that the kernel refuses.
#[cfg(target_arch = "x86_64")]
pub const UNWIND_REGISTERS: u64 = 0xff_0fff;
#[cfg(target_arch = "aarch64")]
pub const UNWIND_REGISTERS: u64 = (1 << 33) - 1;
/// On arm64 only the link register names the caller of a leaf function.
const FRAME_POINTER_REGISTERS: u64 = if cfg!(target_arch = "aarch64") { 1 << 30 } else { 0 };

pub struct Plan {
    pub specs: Vec<Spec>,
    /// The index of the event that reports tasks and mappings.
    pub tracking: usize,
    /// That event samples nothing, and covers every CPU and cgroup.
    pub tracks_apart: bool,
    /// The recorder unwinds, so what the kernel gives for that stays out of the recording.
    pub unwinds: bool,
    /// Why no BPF program copies stacks for it.
    pub why_fixed: Option<Cause>,
    pub notices: Vec<Notice>,
}

impl Plan {
    pub fn new(specs: Vec<Spec>, options: &Options, scope: &Scope) -> Result<Self, Error> {
        let mut specs = Cores::of_machine().split(&specs);
        let whole_machine = matches!(scope, Scope::Machine { .. });
        if let Some(spec) = specs.iter().find(|spec| spec.uncore && !whole_machine) {
            return Err(Error::Refused(format!(
                "{} counts a device, not a task: add -a",
                spec.name
            )));
        }
        let mut notices = Vec::new();
        for spec in &mut specs {
            let takes_rate = spec.probe.is_none() || matches!(options.rate, Rate::Period(_));
            let rate = if takes_rate { options.rate } else { Rate::Period(1) };
            set_rate(&mut spec.attr, rate, &mut notices);
            set_fields(&mut spec.attr, options);
            options.level.into_iter().for_each(|level| spec.keep_to(level));
            if spec.probe.is_some() {
                // Its program keeps the period, and cannot write it into a sample.
                spec.attr.sample_type &= !field::PERIOD;
            }
        }
        notices.dedup();

        // A task may map its code before it reaches the CPUs, cgroups or times that are sampled.
        let tracks_apart = whole_machine
            || specs[0].cpus.is_some()
            || specs[0].probe.is_some()
            || options.gate.is_some();
        let tracking = if tracks_apart { specs.len() } else { 0 };
        if tracks_apart {
            specs.extend(event::parse("dummy:u")?);
            specs[tracking].position = usize::MAX;
            specs[tracking].attr.sample_period = 1;
            specs[tracking].attr.sample_type = field::IP;
        }
        specs[tracking].attr.set(SIDE_BAND, true);
        let copies_stacks = matches!(options.call_graph, CallGraph::Dwarf { .. });
        specs[tracking].attr.set(flag::MMAP_DATA, copies_stacks);
        specs[tracking].attr.set(flag::CGROUP, options.all_cgroups);

        for (index, spec) in specs.iter_mut().enumerate() {
            let leads = !spec.joins_group;
            let is_on = leads && (index == tracking || !options.starts_off());
            join_recording(&mut spec.attr, options.clockid);
            spec.attr.set(flag::DISABLED, leads);
            spec.attr.set(flag::ENABLE_ON_EXEC, is_on && matches!(scope, Scope::Command { .. }));
            spec.attr.set(flag::INHERIT, options.inherit && !whole_machine);
        }
        let unwinds = options.call_graph == CallGraph::Whole;
        Ok(Self { specs, tracking, tracks_apart, unwinds, why_fixed: None, notices })
    }

    /// All but one that only tracks.
    pub fn sampling_specs(&mut self) -> &mut [Spec] {
        let count = self.specs.len() - usize::from(self.tracks_apart);
        &mut self.specs[..count]
    }

    /// Asks for less after the kernel refused an event. `false` if nothing is left to give up.
    pub fn weaken(&mut self, index: usize, error: &io::Error, tid: Option<u32>) -> bool {
        let spec = &mut self.specs[index];
        let refused = matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM));
        if refused && !spec.levels_chosen && !spec.attr.has(flag::EXCLUDE_KERNEL) {
            let cause = perf_open_failure(error, &spec.attr, tid);
            let notice = Notice::warning(
                NoticeCode::UserOnly,
                format!("time in the kernel and in BPF programs is left out: {cause}"),
            );
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
            // A part whose CPUs are not sampled is never opened, but must still match the others.
            let position = spec.position;
            let parts = self.specs.iter_mut().filter(|part| part.position == position);
            parts.for_each(Spec::restrict_to_user);
        } else if refused
            && spec.attr.has(flag::EXCLUDE_KERNEL)
            && spec.attr.samples(field::CALLCHAIN)
            && !spec.attr.has(flag::EXCLUDE_CALLCHAIN_KERNEL)
        {
            // Recent kernels count a call chain as a look at the kernel, unless it says otherwise.
            spec.attr.set(flag::EXCLUDE_CALLCHAIN_KERNEL, true);
        } else if spec.relax_precision() {
            return true;
        } else if error.raw_os_error() == Some(libc::EINVAL) && spec.attr.has(flag::BUILD_ID) {
            // Before Linux 5.12.
            spec.attr.set(flag::BUILD_ID, false);
        } else {
            return false;
        }
        true
    }

    /// An event that is not `opened` on any kind of core.
    pub fn unopened(&self, opened: &[bool]) -> Option<&Spec> {
        let parts = self.specs.iter().zip(opened).filter(|(_, opened)| **opened);
        let positions: FxHashSet<usize> = parts.map(|(part, _)| part.position).collect();
        self.specs.iter().find(|spec| !positions.contains(&spec.position))
    }

    /// Whether some event has parts, and none for this CPU. Intel's PMUs list no offline CPU.
    pub fn lacks_cpu(&self, cpu: u32) -> bool {
        let mut parts = self.specs.iter().filter(|spec| spec.core_pmu.is_some()).peekable();
        parts.peek().is_some() && !parts.any(|part| part.opens_on(cpu))
    }

    /// As the recording describes them.
    pub fn recorded_events(&self) -> Vec<Event> {
        let mut events = self.opened_events();
        for Event { attr, .. } in events.iter_mut().filter(|_| self.unwinds) {
            attr.sample_type &= !(field::REGS_USER | field::STACK_USER);
            (attr.sample_regs_user, attr.sample_stack_user) = (0, 0);
            if attr.is_clock() || attr.kind == kind::TRACEPOINT {
                // It told the BPF programs that the event is ours.
                attr.config2 = 0;
            }
        }
        events
    }

    /// Each event has one id in the recording, however many descriptors stand behind it.
    pub fn opened_events(&self) -> Vec<Event> {
        let event = |(index, spec): (usize, &Spec)| Event {
            name: spec.name.clone(),
            attr: spec.attr,
            ids: vec![recorded_id(index)],
        };
        self.specs.iter().enumerate().map(event).collect()
    }

    pub fn groups(&self) -> Vec<Group> {
        let mut groups = Vec::new();
        let mut leader = 0;
        for members in self.specs.chunk_by(|_, next| next.joins_group) {
            let members = members.len() as u32;
            if members > 1 {
                groups.push(Group { name: "{anon_group}".to_owned(), leader, members });
            }
            leader += members;
        }
        groups
    }
}

pub fn recorded_id(event: usize) -> u64 {
    event as u64 + 1
}

fn set_rate(attr: &mut Attr, rate: Rate, notices: &mut Vec<Notice>) {
    let highest = sysctl("kernel.perf_event_max_sample_rate").map_or(u64::MAX, |rate| rate as u64);
    if attr.sample_period == 0 {
        let (by_frequency, value) = match rate {
            Rate::Default if matches!(attr.kind, kind::TRACEPOINT | kind::BREAKPOINT) => (false, 1),
            Rate::Default => (true, DEFAULT_FREQUENCY),
            Rate::Frequency(frequency) => (true, frequency),
            Rate::Highest => (true, highest.min(1_000_000_000 / SHORTEST_CLOCK_PERIOD)),
            Rate::Period(period) => (false, period),
        };
        attr.set(flag::FREQ, by_frequency);
        attr.sample_period = value;
    }
    if attr.has(flag::FREQ) && attr.sample_period > highest {
        let text = format!(
            "sampling at {highest} Hz, the kernel's limit; for more, run \
             `sysctl kernel.perf_event_max_sample_rate={}`",
            attr.sample_period
        );
        notices.push(Notice::note(NoticeCode::RateLowered, text));
        attr.sample_period = highest;
    }
    let allowed = match attr.has(flag::FREQ) {
        true => attr.sample_period.min(1_000_000_000 / SHORTEST_CLOCK_PERIOD),
        false => attr.sample_period.max(SHORTEST_CLOCK_PERIOD),
    };
    if attr.is_clock() && allowed != attr.sample_period {
        let text = "sampling every 10 microseconds, the shortest period of the kernel's timer";
        notices.push(Notice::note(NoticeCode::RateLowered, text));
        attr.sample_period = allowed;
    }
}

fn set_fields(attr: &mut Attr, options: &Options) {
    attr.sample_type |= field::IP;
    // Asked for its period, a software event samples every hit, whatever the period was set to.
    if attr.has(flag::FREQ) || attr.sample_period == 1 {
        attr.sample_type |= field::PERIOD;
    }
    if attr.kind == kind::TRACEPOINT {
        attr.sample_type |= field::RAW;
    }
    if options.all_cgroups {
        attr.sample_type |= field::CGROUP;
    }
    match options.call_graph {
        CallGraph::None => return,
        CallGraph::Whole => attr.sample_regs_user = UNWIND_REGISTERS,
        CallGraph::FramePointers => attr.sample_regs_user = FRAME_POINTER_REGISTERS,
        CallGraph::Dwarf { stack_bytes } => {
            attr.sample_type |= field::STACK_USER;
            attr.sample_stack_user = stack_bytes;
            attr.sample_regs_user = UNWIND_REGISTERS;
        }
    }
    attr.sample_type |= field::CALLCHAIN;
    if attr.sample_regs_user != 0 {
        attr.sample_type |= field::REGS_USER;
    }
}
