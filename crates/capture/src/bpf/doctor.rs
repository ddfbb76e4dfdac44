//! Tries each way of capturing programs.

use std::os::fd::AsFd;

use super::notices;
use super::track::{Copier, Failure, Hooks, Inputs, Mode, read_program};
use crate::sys::programs::{self, StatsGuard};
use crate::sys::{Cause, Finding, bpf, explain, load, settings};

/// Tries each feature of this module, for `doctor`. It leaves nothing behind.
pub fn probe() -> Vec<Finding> {
    bpf::set_up();
    let names = Inputs::open(Mode::User, libc::CLOCK_MONOTONIC).and_then(|_| compile());
    // A missing capability comes first: no setting makes up for it.
    let after_names = |hooks| load::prepare().and(names.clone()).and_then(|()| copy(hooks));
    let exact = after_names(Hooks { fentry: false, system_calls: true });
    let fentry = after_names(Hooks { fentry: true, system_calls: false });
    let fetch = programs::ids().and(names.clone()).and_then(|()| fetch());

    let source = match (&fetch, &exact) {
        (Ok(()), _) if settings::is_jit_hardened() => {
            Finding::fallback("bpf-source", notices::hardened())
        }
        (Ok(()), _) => {
            Finding::works("bpf-source", "the code and lines of every program can be saved")
        }
        (Err(error), Ok(())) => {
            let cost =
                "only programs loaded during a recording have source, by a copy in the kernel";
            Finding::fallback("bpf-source", error.clone().context(cost))
        }
        (Err(error), Err(_)) => Finding::unavailable("bpf-source", error.clone()),
    };
    let short_lived = match (fentry, &exact) {
        (Ok(()), _) => {
            Finding::works("bpf-short-lived", "fentry copies each program as it is loaded")
        }
        (Err(error), Ok(())) => Finding::fallback(
            "bpf-short-lived",
            Cause::new(
                format!("the kernel copies programs only after the first load: {}", error.detail),
                "use `--bpf-capture exact` to be sure of the first too",
            ),
        ),
        (Err(error), Err(_)) if fetch.is_ok() => Finding::fallback(
            "bpf-short-lived",
            error.context("some short-lived programs lose their source"),
        ),
        (Err(error), Err(_)) => Finding::unavailable("bpf-short-lived", error),
    };
    let names = match names {
        Ok(()) if hides_addresses() => {
            let cost = "only programs loaded during a recording have names";
            let error = explain::hidden_kernel_addresses().context(cost);
            Finding::fallback("bpf-names", error)
        }
        names => Finding::of("bpf-names", names, "the loads and unloads on every CPU are seen"),
    };
    vec![
        names,
        source,
        short_lived,
        Finding::of("bpf-exact", exact, "each program is copied at the end of its bpf() call"),
        Finding::of(
            "bpf-stats",
            StatsGuard::enable().map(drop),
            "the kernel counts and times runs",
        ),
    ]
}

/// Fails if a new program would be interpreted.
fn compile() -> Result<(), Cause> {
    let info = load::load_empty(None).and_then(|program| bpf::program_info(program.as_fd()));
    match info {
        Ok(info) if info.jited_prog_len == 0 && info.xlated_prog_len > 0 => {
            Err(explain::jit_is_off())
        }
        _ => Ok(()),
    }
}

fn hides_addresses() -> bool {
    load::load_empty(None)
        .is_ok_and(|own| matches!(read_program(own.as_fd()), Err(Failure::Hidden)))
}

fn fetch() -> Result<(), Cause> {
    if hides_addresses() { Err(explain::hidden_kernel_addresses()) } else { Ok(()) }
}

fn copy(hooks: Hooks) -> Result<(), Cause> {
    let mut copier = Copier::load(hooks)?;
    copier.attach()?;
    load::load_empty(None)?;
    let copied = copier.take().count();
    if copied > 0 {
        Ok(())
    } else {
        Err(Cause::without_fix("the hook attaches, but copies nothing"))
    }
}
