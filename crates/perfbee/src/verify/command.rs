//! Verifies a copy of each program that a command loads, just before the command does.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use analysis::{Notice, NoticeCode};
use anyhow::{Context, Result, ensure};
use capture::loads::{Load, Loads, Request};
use capture::sys::Capabilities;
use capture::sys::settings::sysctl;
use capture::target::{Stdout, Target, exit_code, is_ignored};
use perfdata::bpf_code::Instruction;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::measure::{Plan, measure};
use super::results::{Origin, Results};

/// What libbpf calls the program with which a light skeleton loads the others.
const LIGHT_SKELETON: &str = "__loader.prog";

/// Returns the command's exit code, or 128 plus the signal that has stopped us first.
pub fn verify(words: &[OsString], stdout: Stdout, plan: Plan, results: &mut Results) -> Result<u8> {
    ensure!(
        Capabilities::current().bpf || sysctl("kernel.unprivileged_bpf_disabled") == Some(0),
        "verifying needs CAP_BPF here; run perfbee itself as root, not only the command"
    );
    let (mut loads, target) = Loads::of_children(|| Target::new(None, words, stdout))?;
    let mut target = target?;
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in
        [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&it| it != SIGHUP || !is_ignored(it))
    {
        signal_hook::flag::register_usize(signal, caught.clone(), signal as usize)?;
    }
    let control = crate::record::catch_signals()?;
    target.start()?;
    let mut previous = None;
    while caught.load(Ordering::SeqCst) == 0
        && !target.wait(None, &[loads.as_fd(), control.wake_fd()])
    {
        control.clear_wakeups();
        if let Some(request) = loads.next(Duration::ZERO).context("cannot watch BPF loads")? {
            see(request, &mut previous, plan, results);
        }
    }
    // From here on, loads go on unseen.
    drop(loads);
    if results.verified.is_empty() && results.unverified.is_empty() {
        let text = match results.probes {
            0 => "the command loaded no BPF program while it ran".to_owned(),
            probes => format!(
                "the command loaded only what looks like a library's probes of the kernel \
                 ({probes}), which are not verified"
            ),
        };
        let text = format!("{text}; a daemon must stay in the foreground");
        results.notices.push(Notice::warning(NoticeCode::NotVerified, text));
    }
    let ended = target.finish();
    Ok(match caught.load(Ordering::SeqCst) as i32 {
        0 => ended.map_or(1, exit_code),
        signal => {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
            let text =
                format!("stopped by {name}, so what the command had yet to load is not verified");
            results.notices.push(Notice::warning(NoticeCode::NotVerified, text));
            128 + signal as u8
        }
    })
}

/// Enough of a load to know it when its loader repeats it.
struct Previous {
    pid: u32,
    name: String,
    code: Vec<Instruction>,
    log_size: u32,
    has_failed: bool,
    was_interrupted: bool,
}

impl Previous {
    /// A loader tries again to get the log of a rejection, and again if that did not fit.
    fn is_retried_by(&self, pid: u32, load: &Load) -> bool {
        let wants_more_log =
            load.log_level > 0 && (self.has_failed || (1..load.log_size).contains(&self.log_size));
        (self.was_interrupted || wants_more_log)
            && (self.pid, &self.name) == (pid, &load.program.name)
            && self.code == load.program.without_descriptors()
    }
}

fn see(request: Request, previous: &mut Option<Previous>, plan: Plan, results: &mut Results) {
    let (pid, origin) =
        (request.pid, Origin::Loader { pid: request.pid, comm: request.comm.clone() });
    let load = match request.read() {
        Ok(load) if load.is_probe() => return results.probes += 1,
        Ok(load) => load,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return,
        Err(error) => return results.add("", origin, Err(format!("cannot copy it: {error}"))),
    };
    let has_failed = match previous.take().filter(|it| it.is_retried_by(pid, &load)) {
        Some(first) => first.has_failed,
        None => {
            let measured = measure(plan, |level, log| {
                let answer = load.load_with_log(level, log).map(drop);
                Ok((load.program.clone(), answer))
            });
            let has_failed = !measured.as_ref().is_ok_and(|it| it.rejection.is_none());
            results.add(&load.program.name, origin, measured);
            if load.program.name == LIGHT_SKELETON {
                let text = "a light skeleton loads its programs inside the kernel, where they \
                            are not seen; give verify its object file";
                results.notices.push(Notice::warning(NoticeCode::NotVerified, text));
            }
            has_failed
        }
    };
    let (name, code) = (load.program.name.clone(), load.program.without_descriptors());
    let log_size = if load.log_level > 0 { load.log_size } else { 0 };
    // Our copies of its descriptors are closed before it goes on.
    drop(load);
    let was_interrupted = !request.go_on();
    *previous = Some(Previous { pid, name, code, log_size, has_failed, was_interrupted });
}
