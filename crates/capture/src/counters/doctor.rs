//! What counting can do on this machine.

use super::{Counters, Error, Own, Request, Shared, programs};
use crate::event::{self, Spec};
use crate::sys::{Capabilities, Cause, Finding};
use crate::target::Scope;

/// Tries each feature of this module, for `doctor`. It leaves nothing behind.
pub fn probe() -> Vec<Finding> {
    let specs: Vec<Spec> = event::parse("task-clock").unwrap_or_default();
    let request = Request::new(specs, Scope::Threads(vec![std::process::id()]));
    vec![
        finding("stat", "counts user and kernel code", Own::open(&request)),
        finding("stat-shared", "one counter a CPU serves every watcher", Shared::open(&request)),
        programs(),
    ]
}

fn finding(feature: &'static str, works: &str, opened: Result<impl Counters, Error>) -> Finding {
    match opened.map(|mut counters| counters.notices().pop()) {
        Ok(None) => Finding::works(feature, works),
        Ok(Some(notice)) => Finding::fallback(feature, Cause::from_line(notice.text)),
        Err(error) => Finding::unavailable(feature, cause(error)),
    }
}

fn programs() -> Finding {
    const FEATURE: &str = "stat-bpf-prog";
    if !Capabilities::current().admin {
        let cause = Cause::new("looking at other BPF programs needs CAP_SYS_ADMIN", "run as root");
        return Finding::unavailable(FEATURE, cause);
    }
    match programs::try_probes().map_err(cause) {
        Ok(()) => Finding::works(FEATURE, "reads counters at fentry and fexit"),
        Err(Cause { detail, fix }) => {
            let detail = format!(
                "{detail}, so runs and time come from the kernel's statistics, and events are estimated"
            );
            Finding::fallback(FEATURE, Cause { detail, fix })
        }
    }
}

fn cause(error: Error) -> Cause {
    match error {
        Error::Event { cause, .. } | Error::Refused(cause) => cause,
        other => Cause::without_fix(other.to_string()),
    }
}
