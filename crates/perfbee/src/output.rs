//! Messages for the person at the terminal. Results go to standard output; these go to
//! standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use perfdata::text::printable;

/// Something that makes a figure doubtful or incomplete.
#[allow(dead_code)]
pub fn warn(message: impl Display) {
    say("warning: ", &message.to_string());
}

/// Something worth knowing that leaves the figures right.
#[allow(dead_code)]
pub fn note(message: impl Display) {
    say("note: ", &message.to_string());
}

/// Reports the error that ended a command, in one line. A closed pipe is no error.
pub fn fail(error: &anyhow::Error) -> ExitCode {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    if causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    say("", &format!("{error:#}"));
    ExitCode::FAILURE
}

fn say(label: &str, message: &str) {
    // With standard error closed there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "perfbee: {label}{}", printable(message));
}
