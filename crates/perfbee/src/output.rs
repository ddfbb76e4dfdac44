//! Where output goes: results to standard output, and messages to standard error.

use std::fmt::Display;
use std::fs::{File, FileType};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::ExitCode;

use perfdata::extension::Notice;
use perfdata::text::{is_obeyed, printable};

/// Something that makes a figure doubtful or incomplete.
pub fn warn(message: impl Display) {
    say("warning: ", &message.to_string());
}

/// Something worth knowing that leaves the figures right.
pub fn note(message: impl Display) {
    say("note: ", &message.to_string());
}

/// What a command has done.
pub fn status(message: impl Display) {
    say("", &message.to_string());
}

/// Why a command cannot go on.
pub fn error(message: impl Display) {
    say("", &message.to_string());
}

/// Reports the error that ended a command, in one line. A closed pipe is no error.
pub fn fail(error: &anyhow::Error) -> ExitCode {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    if causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    self::error(format_args!("{error:#}"));
    ExitCode::FAILURE
}

fn say(label: &str, message: &str) {
    // With standard error closed there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "perfbee: {label}{}", printable(message));
}

/// Standard output without the buffer that flushes at every line.
pub fn stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// Whether what is written there can end up on the terminal, as it can through a pipe.
pub fn stdout_may_be_seen() -> bool {
    let is_stored = |kind: FileType| kind.is_file() || kind.is_char_device();
    io::stdout().is_terminal()
        || !stdout().and_then(|out| out.metadata()).is_ok_and(|it| is_stored(it.file_type()))
}

/// Writes the warnings among `notices` as comments, so that text which is saved keeps them.
pub fn write_warnings(out: &mut impl Write, notices: &[Notice]) -> io::Result<()> {
    let mut warnings = notices.iter().filter(|notice| notice.warning);
    warnings.try_for_each(|notice| writeln!(out, "# Warning: {}", printable(&notice.text)))
}

/// Writes JSON on one line. It also escapes the controls that JSON allows and terminals obey.
pub fn write_json(mut out: impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    let text = serde_json::to_string(value)?;
    let mut written = 0;
    for (at, control) in text.char_indices().filter(|&(_, character)| is_obeyed(character)) {
        write!(out, "{}\\u{:04x}", &text[written..at], u32::from(control))?;
        written = at + control.len_utf8();
    }
    out.write_all(&text.as_bytes()[written..])
}
