//! The terminal browser of `top`, `report` and `annotate`: tabs, and screens that open from them.

// Modules use only those above them.
mod place;
pub mod shares;

pub mod sheet;

pub mod listing;
mod scope;
mod screen;

// What each screen shows.
mod functions;
mod programs;
mod source;
mod waits;

mod state;

mod keys;

mod draw;

mod terminal;

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use analysis::Recording;
pub use analysis::breakdown::Zoom;
use anyhow::{Result, bail};
pub use place::{Place, Tab};
pub use scope::{Focus, Scope, Snapshot};
pub use state::{Browser, Halt, merge_notices};
pub use terminal::Terminal;

/// Whether to browse rather than print. As in perf, a recording from standard input is printed.
pub fn is_wanted(demanded: bool, wants_text: bool, input: &Path) -> Result<bool> {
    let is_capable =
        std::env::var_os("TERM").is_some_and(|name| !name.is_empty() && name != "dumb");
    let has_keys = || std::io::stdin().is_terminal() || std::fs::File::open("/dev/tty").is_ok();
    let is_possible = is_capable && std::io::stdout().is_terminal() && has_keys();
    if demanded && !is_possible {
        bail!("--tui needs a terminal; use --stdio for text");
    }
    // A script's commands are not waiting for keys, whatever their output is.
    let is_attended = std::io::stdin().is_terminal() && input != Path::new("-");
    Ok(demanded || is_possible && is_attended && !wants_text)
}

/// Browses a file until the person leaves.
pub fn run(mut browser: Browser, recording: &Recording) -> Result<ExitCode> {
    const LOOK_FOR_SIGNALS: Duration = Duration::from_millis(100);
    let mut terminal = Terminal::open()?;
    while terminal.turn(&mut browser, recording, LOOK_FOR_SIGNALS)? {}
    drop(terminal);
    leave_warnings(&browser);
    Ok(ExitCode::SUCCESS)
}

/// Prints the warnings once the screen is gone, in case they were overlooked.
pub fn leave_warnings(browser: &Browser) {
    let warnings = browser.notices.iter().filter(|notice| notice.warning);
    warnings.for_each(|notice| crate::output::warn(&notice.text));
}
