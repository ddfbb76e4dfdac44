//! Has the kernel verify one program twice at once. One load gives the verdict and the true time,
//! since a full log makes the verifier many times slower. The other gives that log.

use std::io::{self, BufReader};

use analysis::verifier::{Rejection, Summary, Walk};
use capture::verifier_log::{self, LAST_PATH_LEVEL, SUMMARY_LEVEL};
use perfdata::bpf_code::Submitted;

/// Only the part that is written takes memory.
const SUMMARY_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Plan {
    pub log_size: usize,
    /// If not, only the log of a rejected program is read.
    pub wants_lines: bool,
}

pub struct Measured {
    pub program: Submitted,
    pub summary: Summary,
    /// Empty without a log.
    pub walk: Walk,
    pub log: Option<LogRead>,
    pub rejection: Option<Rejection>,
}

#[derive(Clone, Copy)]
pub struct LogRead {
    pub bytes: usize,
    pub is_cut: bool,
}

/// The program with the kernel's answer, or why the kernel was not asked.
type Loaded = Result<(Submitted, io::Result<()>), String>;

/// `load` takes a level and a buffer for the log. The error is why the verifier has not seen the
/// program.
pub fn measure(
    plan: Plan,
    load: impl Fn(u32, &mut [u8]) -> Loaded + Sync,
) -> Result<Measured, String> {
    let early = (!plan.wants_lines).then(|| verdict(&load)).transpose()?;
    if let Some((accepted, Ok(()))) = early {
        return Ok(accepted);
    }
    let read = |log: &mut verifier_log::Log<'_>| {
        let (Measured { program, summary, .. }, answer) =
            early.map_or_else(|| verdict(&load), Ok)?;
        let walk = Walk::read(&program, BufReader::with_capacity(1 << 16, &mut *log));
        let mut walk = walk.map_err(|error| format!("cannot read the verifier's log: {error}"))?;
        let rejection = answer.err().map(|error| {
            let mut rejection = Rejection::find(&program, &summary, &walk);
            if log.is_cut()
                && !rejection.is_too_large
                && let Some(last) = last_path(&load)
            {
                walk.end_as(last);
                rejection = Rejection::find(&program, &summary, &walk);
            }
            if rejection.reason.is_empty() {
                rejection.reason.push(error.to_string());
            }
            rejection
        });
        if !rejection.as_ref().is_some_and(|it| it.has_path) {
            walk.forget_path();
        }
        let log = Some(LogRead { bytes: log.position(), is_cut: log.is_cut() });
        Ok(Measured { program, summary, walk, log, rejection })
    };
    verifier_log::follow(plan.log_size, |level, buffer| drop(load(level, buffer)), read)
        .map_err(|error| format!("there is no memory for the verifier's log: {error}"))?
}

/// A log that is cut lacks the fault, which is at its end. This one has little else.
fn last_path(load: impl Fn(u32, &mut [u8]) -> Loaded) -> Option<Walk> {
    let mut log = vec![0; SUMMARY_BYTES];
    let (program, _) = load(LAST_PATH_LEVEL, &mut log).ok()?;
    Walk::read(&program, log.split(|&byte| byte == 0).next()?).ok()
}

fn verdict(load: impl Fn(u32, &mut [u8]) -> Loaded) -> Result<(Measured, io::Result<()>), String> {
    let mut short_log = vec![0; SUMMARY_BYTES];
    let (program, answer) = load(SUMMARY_LEVEL, &mut short_log)?;
    match (Summary::parse(&short_log), answer) {
        (Some(summary), answer) => Ok((
            Measured { program, summary, walk: Walk::default(), log: None, rejection: None },
            answer,
        )),
        (None, Err(error)) => Err(format!("the kernel refuses it before it is verified: {error}")),
        (None, Ok(())) => Err("the kernel's log has no statistics".into()),
    }
}
