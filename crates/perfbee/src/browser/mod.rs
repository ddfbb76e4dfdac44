//! The terminal browser of `top`, `report` and `annotate`: tabs, and screens that open from them.

mod draw;
mod functions;
mod keys;
mod programs;
mod scope;
mod screen;
pub mod sheet;
mod source;
mod terminal;
pub mod waits;

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use analysis::annotate::{Choice, Subject};
use analysis::{Notice, Recording};
use anyhow::{Result, bail};
pub use functions::Function;
pub use scope::{Focus, Scope, Snapshot, Zoom};
use screen::Screen;
use sheet::Sheet;
pub use source::place_of_line;
pub use terminal::Terminal;

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    /// The table that `report`'s flags ask for.
    #[value(skip)]
    Report,
    Functions,
    Programs,
    Waits,
    Processes,
}

impl Tab {
    pub const USUAL: [Self; 4] = [Self::Functions, Self::Programs, Self::Waits, Self::Processes];

    pub fn title(self) -> &'static str {
        match self {
            Self::Report => "Report",
            Self::Functions => "Functions",
            Self::Programs => "BPF programs",
            Self::Waits => "Waits",
            Self::Processes => "Processes",
        }
    }
}

/// What a screen shows. It keeps its meaning from one profile to the next.
#[derive(Clone)]
pub enum Place {
    Tab(Tab),
    Program(Arc<str>),
    /// `line` is part of the key of the line to start at.
    Source {
        choice: Choice,
        line: Option<String>,
    },
    Callee {
        name: Arc<str>,
        of: Subject,
    },
    /// The innermost comes first.
    Callers(Vec<Function>),
}

impl Place {
    pub fn source(choice: Choice) -> Self {
        Self::Source { choice, line: None }
    }

    fn title(&self) -> String {
        match self {
            Self::Tab(tab) => tab.title().into(),
            Self::Program(name) | Self::Callee { name, .. } => name.to_string(),
            Self::Source { choice, .. } => choice.name().to_string(),
            Self::Callers(path) => {
                format!("callers of {}", path.last().map(Function::title).unwrap_or_default())
            }
        }
    }

    /// `by_total` sorts functions with what they call.
    pub fn sheet(&self, scope: &mut Scope<'_>, by_total: bool) -> Sheet {
        match self {
            Self::Tab(Tab::Functions | Tab::Report) => functions::all(scope, by_total),
            Self::Tab(Tab::Programs) => programs::all(scope),
            Self::Tab(Tab::Waits) => waits::all(scope),
            Self::Tab(Tab::Processes) => functions::processes(scope),
            Self::Program(name) => programs::one(scope, name),
            Self::Source { choice, .. } => source::of_choice(scope, choice),
            Self::Callee { name, of } => source::of_callee(scope, name, of),
            Self::Callers(path) => functions::callers(scope, path),
        }
    }
}

/// Text that covers the screen until it is closed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Help,
    Notices,
}

/// Why a live view is not showing its latest interval.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    Paused,
    /// What is open did not occur in the latest interval.
    Held,
    Ended,
}

type Reporter = Box<dyn Fn(&mut Scope<'_>) -> Sheet>;

pub struct Browser {
    title: String,
    snapshot: Snapshot,
    tabs: Vec<Tab>,
    tab: Tab,
    /// Makes the sheet of [`Tab::Report`].
    reporter: Option<Reporter>,
    /// The one in sight, and those that it was opened from.
    screen: Screen,
    behind: Vec<Screen>,
    /// With how far it is scrolled.
    page: Option<(Page, usize)>,
    focus: Focus,
    /// The share of all samples that the zooms leave.
    zoomed_percent: f64,
    by_total: bool,
    is_typing: bool,
    /// The rows that the last drawing had room for.
    height: usize,
    pub halt: Option<Halt>,
    pub notices: Vec<Notice>,
}

impl Browser {
    /// `tabs` must not be empty.
    pub fn new(title: String, snapshot: Snapshot, tabs: Vec<Tab>) -> Self {
        Self {
            title,
            snapshot,
            tab: tabs[0],
            screen: Screen::new(Place::Tab(tabs[0])),
            focus: Focus { waits: tabs[0] == Tab::Waits, ..Focus::default() },
            tabs,
            reporter: None,
            behind: Vec::new(),
            page: None,
            zoomed_percent: 100.0,
            by_total: false,
            is_typing: false,
            height: 1,
            halt: None,
            notices: Vec::new(),
        }
    }

    pub fn of_file(command: &str, path: &Path, snapshot: Snapshot) -> Self {
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
        Self::new(format!("perfbee {command}  {name}"), snapshot, Tab::USUAL.to_vec())
    }

    /// Adds a first tab with this sheet.
    pub fn add_report(&mut self, reporter: Reporter) {
        self.reporter = Some(reporter);
        self.tabs.insert(0, Tab::Report);
        self.switch_to(Tab::Report);
    }

    pub fn open(&mut self, place: Place) {
        self.behind.push(std::mem::replace(&mut self.screen, Screen::new(place)));
    }

    fn switch_to(&mut self, tab: Tab) {
        (self.tab, self.screen) = (tab, Screen::new(Place::Tab(tab)));
        self.focus.waits = tab == Tab::Waits;
        self.behind.clear();
    }

    fn mark_stale(&mut self) {
        self.behind.iter_mut().chain([&mut self.screen]).for_each(|screen| screen.is_stale = true);
    }

    fn is_live(&self) -> bool {
        self.snapshot.seconds.is_some()
    }

    /// Whether the kernel's run-time statistics are in sight and moving.
    pub fn shows_run_times(&self) -> bool {
        let is_about_programs =
            matches!(self.screen.place, Place::Tab(Tab::Programs) | Place::Program(_));
        is_about_programs
            && self.page.is_none()
            && !matches!(self.halt, Some(Halt::Paused | Halt::Ended))
    }

    pub fn shows_waits(&self) -> bool {
        self.focus.waits
    }

    /// Moves on to a newer interval, unless that would take away what is being read. Returns
    /// whether it did.
    pub fn offer(&mut self, recording: &Recording, snapshot: Snapshot) -> bool {
        if self.halt == Some(Halt::Paused) {
            return false;
        }
        let earlier = std::mem::replace(&mut self.snapshot, snapshot);
        let (sheet, zoomed_percent) = self.make_sheet(recording);
        if sheet.is_absent && !self.screen.sheet.is_absent {
            (self.snapshot, self.halt) = (earlier, Some(Halt::Held));
            return false;
        }
        self.halt = None;
        self.mark_stale();
        self.show(recording, sheet, zoomed_percent);
        true
    }

    fn refresh(&mut self, recording: &Recording) {
        let (sheet, zoomed_percent) = self.make_sheet(recording);
        self.show(recording, sheet, zoomed_percent);
    }

    fn make_sheet(&mut self, recording: &Recording) -> (Sheet, f64) {
        self.snapshot.look(recording, &self.focus, |scope| {
            let sheet = match (&self.screen.place, &self.reporter) {
                (Place::Tab(Tab::Report), Some(reporter)) => reporter(scope),
                (place, _) => place.sheet(scope, self.by_total),
            };
            (sheet, scope.selection.total.percent_of(scope.unzoomed))
        })
    }

    fn show(&mut self, recording: &Recording, sheet: Sheet, zoomed_percent: f64) {
        self.notices = analysis::notices(recording);
        self.zoomed_percent = zoomed_percent;
        self.screen.show(sheet);
    }

    /// Those of the recording and of the screen.
    fn all_notices(&self) -> Vec<Notice> {
        merge_notices(self.notices.clone(), self.screen.sheet.notices.clone())
    }
}

/// Each once, the warnings first.
pub fn merge_notices(mut notices: Vec<Notice>, more: Vec<Notice>) -> Vec<Notice> {
    for notice in more {
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }
    notices.sort_by_key(|notice| !notice.warning);
    notices
}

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
