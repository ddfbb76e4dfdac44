//! What a recording says about the BPF programs that it lacks.

use perfdata::extension::{Notice, NoticeCode};

use super::track::{Coverage, Hooks};
use crate::sys::{Capabilities, Cause, bpf, explain, settings};

/// `None` where the kernel cannot be sampled at all, which the recorder says itself.
pub fn unwatched(error: &Cause) -> Option<Notice> {
    let sees_kernel = Capabilities::current().perfmon
        || settings::sysctl("kernel.perf_event_paranoid").is_some_and(|level| level < 2);
    let text = format!("samples in BPF programs are [unknown]: {error}");
    sees_kernel.then(|| Notice::note(NoticeCode::BpfUnwatched, text))
}

pub fn hardened() -> Cause {
    Cause::new(
        "net.core.bpf_jit_harden hides the names of older BPF trampolines, and at 2 it can hide \
         which map a call uses and the lines of programs with sub-functions",
        "run `sysctl net.core.bpf_jit_harden=0`",
    )
}

/// What can be said before the end, and so survives a crash.
pub fn so_far(coverage: &Coverage) -> Vec<Notice> {
    let mut notices = Vec::new();
    let (older, later) = match coverage.hooks == Hooks::default() {
        true => ("", ", or use --bpf-capture exact for those that are loaded later"),
        false => (" from before the recording", ""),
    };
    if !bpf::may_open_by_id() {
        let text = format!(
            "without CAP_SYS_ADMIN, BPF programs{older} have no source, and none has its \
             attachments or tail calls; run as root{later}"
        );
        notices.push(Notice::note(NoticeCode::BpfLimited, text));
    }
    if coverage.hardened {
        notices.push(Notice::note(NoticeCode::BpfHardened, hardened().to_string()));
    }
    let mut warn = |code, text: String| notices.push(Notice::warning(code, text));
    if coverage.addresses_hidden || coverage.older_unnamed {
        let others = if later.is_empty() { "" } else { ", and the others have no source" };
        let cause = explain::hidden_kernel_addresses();
        let what = "samples in BPF programs from before the recording are [unknown]";
        warn(NoticeCode::BpfHidden, format!("{what}{others}: {cause}{later}"));
    }
    if let Some(error) = &coverage.refusal {
        warn(NoticeCode::BpfRefused, format!("cannot read BPF programs: {error}"));
    }
    if coverage.interpreted {
        let text = "BPF programs that were loaded while the BPF JIT was off show as \
                    ___bpf_prog_run, with no name or line; run `sysctl net.core.bpf_jit_enable=1` \
                    and load them again";
        warn(NoticeCode::BpfInterpreted, text.to_owned());
    }
    if coverage.lines_dropped {
        let text = "BPF programs with sub-functions have no lines: net.core.bpf_jit_harden makes \
                    this kernel misplace them; run `sysctl net.core.bpf_jit_harden=0` and load \
                    them again";
        warn(NoticeCode::BpfLinesDropped, text.to_owned());
    }
    if coverage.has_gaps {
        let text = "some records of BPF loads and unloads were lost, so samples from those moments \
                    are [unknown]; load fewer programs at once, or record as root on an idler machine";
        warn(NoticeCode::BpfRecordsLost, text.to_owned());
    }
    if let Some(error) = &coverage.unwatched {
        let what = "BPF programs that come or go on a CPU that came online may be misnamed";
        warn(NoticeCode::BpfCpuUnwatched, format!("{what}: {error}"));
    }
    notices
}

pub fn missed(coverage: &Coverage) -> Option<Notice> {
    let Coverage { programs, overflows, hooks, .. } = *coverage;
    let missed = coverage.missed.saturating_sub(coverage.hidden);
    let can_fetch = bpf::may_open_by_id() && !coverage.addresses_hidden;
    let why = match (hooks.fentry, hooks.system_calls) {
        _ if missed == 0 => return None,
        _ if overflows > 0 => format!(
            "{overflows} copies overflowed the kernel's buffer; load fewer large programs at once"
        ),
        _ if coverage.is_on_demand => "they came before the copy in the kernel was needed, as \
                                      libbpf's probes do; use --bpf-capture exact"
            .to_owned(),
        (false, false) if !can_fetch => {
            "they cannot be read by id; use --bpf-capture exact".to_owned()
        }
        (false, false) => {
            "they were unloaded at once, as libbpf's probes are; use --bpf-capture exact".to_owned()
        }
        (true, false) => {
            "the kernel skipped fentry while another load was preempted; use --bpf-capture exact"
                .to_owned()
        }
        (_, true) => {
            "the kernel loaded them itself, or skipped the copy while another was preempted"
                .to_owned()
        }
    };
    let text = format!("missed the source of {missed} of {programs} BPF programs: {why}");
    Some(Notice { warning: overflows > 0, ..Notice::note(NoticeCode::BpfMissed, text) })
}
