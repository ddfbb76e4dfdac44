//! Turns a command line that was not understood into one clear line.

use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};

use crate::output;

const USAGE_ERROR: u8 = 2;

/// A bad value is not parsed again, since its `file://` may be a pipe.
pub fn parse<T: clap::Parser>() -> Result<T, clap::Error> {
    T::try_parse().or_else(|error| match error.kind() {
        ErrorKind::ValueValidation => Err(error),
        _ => T::try_parse_from(respelled()),
    })
}

/// The command line, with perf's `-z3` as `-z=3`: clap takes an optional value in no other form.
fn respelled() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let level = |word: &OsString| word.to_str()?.strip_prefix("-z")?.parse::<u32>().ok();
    if let Some((level, word)) = words.iter_mut().find_map(|word| Some((level(word)?, word))) {
        *word = format!("-z={level}").into();
    }
    words
}

/// Prints help or the version, or says what is wrong with the command line.
pub fn refuse(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
        return ExitCode::from(if error.use_stderr() { USAGE_ERROR } else { 0 });
    }
    let command = std::env::args_os().nth(1).unwrap_or_default();
    let command = command.to_string_lossy();
    let about = |kind| error.get(kind).map(ToString::to_string);
    let similar =
        about(ContextKind::SuggestedArg).or_else(|| about(ContextKind::SuggestedSubcommand));
    let similar = similar.map(|word| format!(" (did you mean {word}?)")).unwrap_or_default();
    let causes = || std::iter::successors(error.source(), |&cause| cause.source());
    let message = match (error.kind(), about(ContextKind::InvalidArg)) {
        (ErrorKind::InvalidSubcommand, _) => match in_place_of(&command) {
            Some(advice) => format!("there is no command `{command}`; {advice}"),
            None => {
                format!("there is no command `{command}`{similar}; `perfbee --help` lists them")
            }
        },
        (ErrorKind::UnknownArgument, _) if command.starts_with('-') => {
            format!("{command} is not supported before a command; see `perfbee --help`")
        }
        (ErrorKind::UnknownArgument, Some(flag)) if flag.starts_with('-') => {
            format!(
                "{command} does not support {flag}{similar}; `perfbee {command} --help` lists its flags"
            )
        }
        (ErrorKind::ValueValidation, Some(flag)) => {
            let value = about(ContextKind::InvalidValue).unwrap_or_default();
            let cause = causes().map(ToString::to_string).collect::<Vec<_>>().join(": ");
            format!(
                "invalid value '{value:.200}' for '{flag}': {cause}; see `perfbee {command} --help`"
            )
        }
        _ => {
            let whole = error.render().to_string();
            let first =
                whole.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            let lines: Vec<_> = first.lines().map(str::trim).collect();
            format!("{}; see `perfbee {command} --help`", lines.join(" "))
        }
    };
    output::error(message);
    let is_unreadable = causes().any(|cause| cause.is::<std::io::Error>());
    if is_unreadable { ExitCode::FAILURE } else { ExitCode::from(USAGE_ERROR) }
}

/// What does the job of a command that only perf has.
fn in_place_of(command: &str) -> Option<&'static str> {
    Some(match command {
        "sched" => "use `perfbee record --timeline`, then `perfbee latency`",
        "timechart" => "use `perfbee record --timeline`, then `perfbee export --format firefox`",
        "lock" => "use `perfbee record -g --off-cpu --wakers`, then `perfbee report`",
        "probe" => {
            "probes need no set-up: give `perfbee record` or `perfbee stat` \
             -e uprobe:PATH:FUNCTION, -e usdt:PATH:NAME or -e kprobe:FUNCTION"
        }
        "trace" => {
            "`perfbee stat -e 'syscalls:sys_enter_*'` counts system calls, and `perfbee record \
             --span syscall:NAME`, then `perfbee latency`, times one"
        }
        "ftrace" => "`perfbee record -g -e kprobe:FUNCTION` shows who calls a kernel function",
        "kmem" => "use `perfbee record -g -e kmem:kmalloc`, then `perfbee report`",
        "kwork" => "use `perfbee record -a -e 'irq:*,workqueue:*'`, then `perfbee script`",
        "kvm" => "no guest is profiled; `perfbee stat -a -e 'kvm:*'` counts the host's side",
        "evlist" | "buildid-list" => "use `perfbee report --header-only`",
        "data" => "use `perfbee export`, or `perfbee script --json`",
        "inject" => "jitdumps and build ids need no such step: use `perfbee report`",
        "daemon" => "use `perfbee record --overwrite`, or `perfbee serve`",
        "check" | "test" => "`perfbee doctor` tries each feature on this machine",
        "version" => "use `perfbee --version`",
        "mem" | "c2c" => "perfbee does not sample memory accesses, so use perf for that",
        "config" | "iostat" | "kallsyms" => "nothing in perfbee does that job, so use perf",
        _ => return None,
    })
}
