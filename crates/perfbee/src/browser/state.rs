//! The browser's tabs and screens, and the samples that they show.

use std::path::Path;

use analysis::{Notice, Recording, Shown};

use super::place::{Place, Tab};
use super::scope::{Focus, Scope, Snapshot};
use super::screen::Screen;
use super::sheet::Sheet;
use super::{functions, programs, source, waits};

impl Place {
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
pub(super) enum Page {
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
    pub(super) title: String,
    pub(super) snapshot: Snapshot,
    pub(super) tabs: Vec<Tab>,
    pub(super) tab: Tab,
    /// Makes the sheet of [`Tab::Report`].
    reporter: Option<Reporter>,
    /// The one in sight, and those that it was opened from.
    pub(super) screen: Screen,
    pub(super) behind: Vec<Screen>,
    /// With how far it is scrolled.
    pub(super) page: Option<(Page, usize)>,
    pub(super) focus: Focus,
    /// The share of all samples that the zooms leave.
    pub(super) zoomed_percent: f64,
    pub(super) by_total: bool,
    pub(super) is_typing: bool,
    /// The rows that the last drawing had room for.
    pub(super) height: usize,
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

    pub(super) fn switch_to(&mut self, tab: Tab) {
        (self.tab, self.screen) = (tab, Screen::new(Place::Tab(tab)));
        self.focus.waits = tab == Tab::Waits;
        self.behind.clear();
    }

    pub(super) fn mark_stale(&mut self) {
        self.behind.iter_mut().chain([&mut self.screen]).for_each(|screen| screen.is_stale = true);
    }

    pub(super) fn is_live(&self) -> bool {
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

    pub(super) fn refresh(&mut self, recording: &Recording) {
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
        self.notices = match &self.screen.place {
            Place::Source { choice, .. } => Shown::of_listings(recording, [&choice.function]),
            _ => Shown::everything(recording),
        }
        .notices(recording);
        self.zoomed_percent = zoomed_percent;
        self.screen.show(sheet);
    }

    /// Those of the recording and of the screen.
    pub(super) fn all_notices(&self) -> Vec<Notice> {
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
