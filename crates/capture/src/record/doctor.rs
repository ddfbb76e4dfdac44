//! Tries each way of sampling.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use perfdata::Attr;
use perfdata::attr::{field, flag};

use super::plan::UNWIND_REGISTERS;
use super::stacks::Copier;
use super::{cgroups, rings};
use crate::event;
use crate::source::Options;
use crate::sys::cgroup::Hierarchy;
use crate::sys::explain::{hidden_kernel_addresses, perf_open_failure};
use crate::sys::perf_event::join_recording;
use crate::sys::{Cause, Finding, PerfEvent, Watch, cpus, kallsyms, limits};

/// Tries each feature of this module, for `doctor`. It leaves nothing behind.
pub fn probe() -> Vec<Finding> {
    limits::raise_limits();
    let user = on_ourselves("cpu-clock:u", |attr| {
        attr.sample_type |= field::CALLCHAIN;
        attr.set(flag::EXCLUDE_CALLCHAIN_KERNEL, true);
    });
    let given_user = |feature, next: &dyn Fn(&'static str) -> Finding| match &user {
        Ok(()) => next(feature),
        Err(cause) => Finding::unavailable(feature, cause.clone()),
    };
    let dwarf = on_ourselves("cpu-clock:u", |attr| {
        attr.sample_type |= field::REGS_USER | field::STACK_USER;
        (attr.sample_regs_user, attr.sample_stack_user) = (UNWIND_REGISTERS, 8192);
    });
    let kernel = on_ourselves("cpu-clock", |attr| attr.sample_type |= field::CALLCHAIN);
    let symbols = kallsyms::shows_addresses().then_some(()).ok_or_else(hidden_kernel_addresses);
    let tracepoints = on_ourselves("sched:sched_switch", |attr| attr.sample_type |= field::RAW);
    vec![
        Finding::of("user-sampling", user.clone(), "your own tasks' user code can be sampled"),
        given_user("whole-stacks", &whole_stacks),
        Finding::of("dwarf-stacks", dwarf, "registers and user stacks can be copied"),
        Finding::of("kernel-sampling", kernel, "kernel code and its stacks can be sampled"),
        Finding::of("kernel-symbols", symbols, "/proc/kallsyms gives the kernel's addresses"),
        given_user("cycles", &cycles),
        Finding::of("tracepoints", tracepoints, "tracepoints can be sampled, with their fields"),
        Finding::of("whole-machine", whole_cpu(), "whole CPUs can be sampled (-a, -C)"),
        Finding::of("cgroups", cgroup(), "cgroups can be chosen and named (-G, --all-cgroups)"),
        given_user("build-ids", &build_ids),
        given_user("buffers", &buffers),
    ]
}

fn whole_stacks(feature: &'static str) -> Finding {
    let clock = event::parse("cpu-clock").map_err(Cause::from_line);
    match clock.and_then(|mut clock| Copier::start(&mut clock, true, 0, libc::CLOCK_MONOTONIC)) {
        Ok(_) => {
            Finding::works(feature, "BPF copies the stack in use, and the recorder unwinds it")
        }
        Err(Cause { detail, fix }) => {
            let cost =
                "-g unwinds perf's copy of a fixed size instead, which cuts deep stacks short";
            Finding::fallback(feature, Cause { detail: format!("{detail}; {cost}"), fix })
        }
    }
}

fn cycles(feature: &'static str) -> Finding {
    let Err(cause) = on_ourselves("cycles:u", |_| {}) else {
        return Finding::works(feature, "a hardware counter is the default event");
    };
    let cost = "cpu-clock is sampled instead, and cannot see code that runs with interrupts off";
    Finding::fallback(feature, Cause::without_fix(format!("{}; {cost}", cause.detail)))
}

fn build_ids(feature: &'static str) -> Finding {
    if on_ourselves("dummy:u", |attr| attr.set(flag::MMAP2 | flag::BUILD_ID, true)).is_ok() {
        return Finding::works(feature, "the kernel gives the build id of each mapped binary");
    }
    let cost = "this kernel gives no build ids, so a binary that is deleted or replaced at once \
                after a short run has no symbols";
    Finding::fallback(feature, Cause::new(cost, "use Linux 5.12 or later"))
}

fn buffers(feature: &'static str) -> Finding {
    let (options, online) = (Options::default(), cpus::online().unwrap_or_default());
    let wanted = rings::default_size(false, online.len()) >> 10;
    let explain = |error: &io::Error| perf_open_failure(error, &Attr::default(), None);
    match rings::map_all(&online, &online, &options, false, explain).map(|(_, size)| size >> 10) {
        Err(cause) => Finding::unavailable(feature, cause),
        Ok(size) if size == wanted => Finding::works(feature, format!("each CPU gets {size} KiB")),
        Ok(size) => {
            let cost = format!(
                "the limit on locked memory leaves each CPU {size} KiB in place of {wanted}, so \
                 high rates lose samples sooner"
            );
            Finding::fallback(feature, Cause::new(cost, "run `ulimit -l unlimited`"))
        }
    }
}

fn whole_cpu() -> Result<(), Cause> {
    open("cpu-clock:u", Watch::Cpu(first_cpu()?), |_| {})
}

fn cgroup() -> Result<(), Cause> {
    whole_cpu()?;
    cgroups::invisible().map_or(Ok(()), Err)?;
    let root = File::open(Hierarchy::find().map_err(Cause::from_line)?.mount())
        .map_err(Cause::from_line)?;
    let watch = Watch::Cgroup { folder: root.as_fd(), cpu: first_cpu()? };
    open("cpu-clock:u", watch, |attr| attr.sample_type |= field::CGROUP)
}

fn first_cpu() -> Result<u32, Cause> {
    cpus::online().map(|online| online[0]).map_err(Cause::from_line)
}

fn on_ourselves(name: &str, change: impl FnOnce(&mut Attr)) -> Result<(), Cause> {
    open(name, Watch::Thread { tid: std::process::id(), cpu: None }, change)
}

fn open(name: &str, watch: Watch<'_>, change: impl FnOnce(&mut Attr)) -> Result<(), Cause> {
    let specs = event::parse(name).map_err(Cause::from_line)?;
    let mut attr = specs.first().ok_or_else(|| Cause::from_line(io::ErrorKind::NotFound))?.attr;
    join_recording(&mut attr, libc::CLOCK_MONOTONIC);
    attr.sample_period = 1_000_000;
    attr.set(flag::DISABLED, true);
    change(&mut attr);
    let tid = if let Watch::Thread { tid, .. } = watch { Some(tid) } else { None };
    let opened = PerfEvent::open(&attr, watch, None);
    opened.map(drop).map_err(|error| perf_open_failure(&error, &attr, tid))
}
