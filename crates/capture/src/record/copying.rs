//! How `-g` gets each event's user stacks: by a BPF program, or else by perf's copy of a fixed size.

use perfdata::Attr;
use perfdata::attr::{field, flag};
use rustix::process::Resource;
use rustix::thread::CapabilitySet;

use super::plan::Plan;
use super::rings;
use super::stacks::Copier;
use crate::source::Options;
use crate::sys::Cause;
use crate::target::Scope;

/// A ring for copies holds a second of large stacks, unless all CPUs' together would be too much.
/// It holds a second of ordinary ones in any case, within these bounds.
const LARGE_STACK: usize = 32 << 10;
const ALL_RINGS: usize = 32 << 20;
const ORDINARY_STACK: usize = 4 << 10;
const SMALLEST_RING: usize = 512 << 10;
/// Fixed copies share the samples' ring, which should hold this part of a second.
const FIXED_RINGFULS_A_SECOND: usize = 10;
const FIXED_BYTES: (usize, usize) = (8 << 10, 56 << 10);
/// A guess for events that do not come at a known rate.
const UNKNOWN_HZ: usize = 8000;

/// Starts the programs that can be had, and has the kernel copy for the other events.
pub fn start(plan: &mut Plan, options: &Options, scope: &Scope, cpus: usize) -> Option<Copier> {
    let (follows_tasks, size) =
        (!matches!(scope, Scope::Machine { .. }), ring_size(plan, options, cpus));
    let started = Copier::start(plan.sampling_specs(), follows_tasks, size, options.clockid);
    plan.why_fixed = match &started {
        Ok(copier) => copier.hooks.misses_counters.then(missed_counters),
        Err(cause) => Some(cause.clone()),
    };
    let mut copier = started.ok();
    if let (Some(copier), Some(user)) = (&mut copier, options.user)
        && let Some(globals) = copier.hooks.skeleton.maps.bss_data.as_deref_mut()
    {
        (globals.has_user, globals.user) = (true, user);
    }
    for (index, spec) in plan.sampling_specs().iter_mut().enumerate() {
        if copier.as_ref().is_none_or(|copier| copier.hooks.of_events[index].is_none()) {
            spec.attr.sample_type |= field::STACK_USER;
        } else if copier.as_ref().is_some_and(|copier| copier.hooks.may_thin(index)) {
            spec.attr.sample_type |= field::PERIOD;
        }
    }
    copier
}

pub fn missed_counters() -> Cause {
    Cause::new("BPF does not see this machine's counters interrupt", "use -e cpu-clock")
}

/// Sets the size of the fixed copies, once it is known how large the samples' rings are.
pub fn fit_fixed(plan: &mut Plan, ring_bytes: usize) {
    let affordable = ring_bytes * FIXED_RINGFULS_A_SECOND / frequency(plan);
    let bytes = affordable.clamp(FIXED_BYTES.0, FIXED_BYTES.1).min(ring_bytes / 16) / 1024 * 1024;
    for spec in plan.specs.iter_mut().filter(|spec| spec.attr.samples(field::STACK_USER)) {
        spec.attr.sample_stack_user = bytes.max(256) as u32;
    }
}

/// Why the stacks of some events are copied only up to a fixed size.
pub fn why_fixed(plan: &Plan) -> Cause {
    plan.why_fixed.clone().unwrap_or_else(|| {
        Cause::without_fix("no BPF program can run beside a probe's or a precise event's samples")
    })
}

fn ring_size(plan: &Plan, options: &Options, cpus: usize) -> usize {
    let second_of = |stack: usize| (frequency(plan) * stack).next_power_of_two();
    let roomy = second_of(LARGE_STACK).min(ALL_RINGS / cpus.next_power_of_two());
    let wanted = roomy.max(second_of(ORDINARY_STACK));
    let wanted = wanted.clamp(SMALLEST_RING, rings::default_size(true, cpus));
    let wanted = wanted.max(2 * options.ring_bytes.unwrap_or(0));
    let held = rustix::thread::capabilities(None);
    match rustix::process::getrlimit(Resource::Memlock).maximum {
        // The samples' rings and the sources' come out of the same allowance.
        Some(limit) if !held.is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK)) => {
            wanted.min(1 << (limit as usize / 2 / cpus.max(1)).max(1).ilog2())
        }
        _ => wanted,
    }
}

/// Samples a second on a busy CPU.
fn frequency(plan: &Plan) -> usize {
    let of = |attr: &Attr| match attr.sample_period.max(1) as usize {
        _ if !attr.samples(field::CALLCHAIN) => 0,
        frequency if attr.has(flag::FREQ) => frequency,
        nanoseconds if attr.is_clock() => 1_000_000_000 / nanoseconds,
        _ => UNKNOWN_HZ,
    };
    plan.specs.iter().map(|spec| of(&spec.attr)).sum::<usize>().max(1)
}
