//! What each key does.

use analysis::breakdown::Zoom;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::place::{Place, Tab};
use super::state::{Browser, Halt, Page};

pub const HELP: &[(&str, &str)] = &[
    ("Up Down k j", "move; also PgUp, PgDn, Space, Home and End"),
    ("Enter Right", "open a program, a function's source, a line's instructions"),
    ("Esc Left", "end the search, go back, or undo a zoom"),
    ("Tab 1-5", "change tabs"),
    ("/", "search; in source, n and N go to the next and previous match"),
    ("z Z", "zoom in on the stacks through this row; undo one zoom"),
    ("c", "callers of this function"),
    ("s", "sort functions by Self or by Total"),
    ("e", "next event"),
    ("i", "in source: show or hide all instructions"),
    ("h", "in source: go to the next hottest line"),
    ("p", "in top: pause"),
    ("w", "warnings and notes"),
    ("q Ctrl-C", "quit"),
];

impl Browser {
    /// Returns false to quit.
    pub(super) fn press(&mut self, key: KeyEvent) -> bool {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return key.code != KeyCode::Char('c');
        }
        // Esc and a key that come in one read look like that key with Alt.
        if key.modifiers.contains(KeyModifiers::ALT) {
            return self.press(KeyCode::Esc.into()) && self.press(key.code.into());
        }
        if self.is_typing && self.type_into_search(key.code) {
            return true;
        }
        let page = self.height.max(1) as isize;
        let distance = match key.code {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -page,
            KeyCode::PageDown | KeyCode::Char(' ') => page,
            KeyCode::Home | KeyCode::Char('g') => isize::MIN,
            KeyCode::End | KeyCode::Char('G') => isize::MAX,
            KeyCode::Char('q') if self.page.is_none() => return false,
            code => {
                if self.page.take().is_none() {
                    self.command(code);
                }
                return true;
            }
        };
        match &mut self.page {
            Some((_, top)) => *top = top.saturating_add_signed(distance),
            None => self.screen.move_by(distance),
        }
        true
    }

    /// Returns whether the key was for the search.
    fn type_into_search(&mut self, code: KeyCode) -> bool {
        let query = &mut self.screen.query;
        match code {
            KeyCode::Char(character) => query.push(character),
            KeyCode::Backspace => self.is_typing = query.pop().is_some(),
            KeyCode::Esc => (*query, self.is_typing) = (String::new(), false),
            other => {
                self.is_typing = false;
                return other == KeyCode::Enter;
            }
        }
        self.screen.search();
        true
    }

    fn command(&mut self, code: KeyCode) {
        let is_listing = self.screen.sheet.is_listing;
        let position = self.tabs.iter().position(|&tab| tab == self.tab).unwrap_or(0);
        let count = self.tabs.len();
        match code {
            KeyCode::Enter | KeyCode::Right => self.enter(),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.back(),
            KeyCode::Tab => self.switch_to(self.tabs[(position + 1) % count]),
            KeyCode::BackTab => self.switch_to(self.tabs[(position + count - 1) % count]),
            KeyCode::Char(digit @ '1'..='9') => {
                if let Some(&tab) = self.tabs.get(digit as usize - '1' as usize) {
                    self.switch_to(tab);
                }
            }
            KeyCode::Char('/') => {
                self.is_typing = true;
                self.screen.query.clear();
                self.screen.search();
            }
            KeyCode::Char(key @ ('n' | 'N')) if is_listing => {
                self.screen.select_match(1, key == 'n')
            }
            KeyCode::Char('i') if is_listing => self.screen.toggle_all_folds(),
            KeyCode::Char('h' | 'H') if is_listing => self.screen.select_next_hottest(),
            KeyCode::Char('z') => self.zoom_in(),
            KeyCode::Char('Z') => self.zoom_out(),
            KeyCode::Char('c') => self.open_callers(),
            KeyCode::Char('s') if matches!(self.screen.place, Place::Tab(Tab::Functions)) => {
                self.by_total = !self.by_total;
                self.switch_to(Tab::Functions);
            }
            KeyCode::Char('e') => {
                self.focus.selection = (self.focus.selection + 1) % self.snapshot.selections.len();
                self.mark_stale();
            }
            KeyCode::Char('p') if self.is_live() => {
                self.halt = match self.halt {
                    Some(Halt::Paused) => None,
                    Some(Halt::Ended) => self.halt,
                    Some(Halt::Held) | None => Some(Halt::Paused),
                };
            }
            KeyCode::Char('w') => self.page = Some((Page::Notices, 0)),
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.page = Some((Page::Help, 0)),
            _ => {}
        }
    }

    fn enter(&mut self) {
        match self.screen.selected().and_then(|line| line.open.clone()) {
            Some(place) => self.open(place),
            None if self.screen.sheet.is_listing => self.screen.toggle_fold(self.height),
            None => self.zoom_in(),
        }
    }

    fn back(&mut self) {
        if !self.screen.query.is_empty() {
            self.screen.query.clear();
            self.screen.search();
        } else if let Some(screen) = self.behind.pop() {
            self.screen = screen;
        } else {
            self.zoom_out();
        }
    }

    fn zoom_in(&mut self) {
        let Some(zoom) = self.screen.selected().and_then(|line| line.zoom.clone()) else { return };
        if !self.focus.zooms.contains(&zoom) {
            self.focus.zooms.push(zoom);
        }
        // The point of a zoom is to see which functions the time is in.
        let stays =
            matches!(self.tab, Tab::Waits | Tab::Report) || !self.tabs.contains(&Tab::Functions);
        self.switch_to(if stays { self.tab } else { Tab::Functions });
    }

    fn zoom_out(&mut self) {
        if self.focus.zooms.pop().is_some() {
            self.mark_stale();
        }
    }

    fn open_callers(&mut self) {
        let selected = self.screen.selected().and_then(|line| line.zoom.clone());
        let path = match (&self.screen.place, selected) {
            (Place::Callers(path), Some(Zoom::Function(caller))) => [&path[..], &[caller]].concat(),
            (_, Some(Zoom::Function(function))) => vec![function],
            (Place::Source { choice, .. }, _) => vec![choice.function.clone()],
            _ => return,
        };
        self.open(Place::Callers(path));
    }

    /// The keys that matter most on this screen.
    pub(super) fn hints(&self) -> Vec<(&'static str, &'static str)> {
        if self.page.is_some() {
            return vec![("Esc", "close")];
        }
        let mut hints = match &self.screen.place {
            Place::Tab(Tab::Programs) => vec![("Enter", "functions"), ("z", "zoom")],
            Place::Tab(Tab::Processes) => vec![("Enter", "zoom")],
            Place::Source { .. } | Place::Callee { .. } => {
                vec![("Enter", "instructions"), ("i", "all"), ("h", "next hottest")]
            }
            _ => vec![("Enter", "source"), ("z", "zoom"), ("c", "callers")],
        };
        hints.push(("/", "search"));
        if !self.behind.is_empty() {
            hints.push(("Esc", "back"));
        } else if !self.focus.zooms.is_empty() {
            hints.push(("Esc", "unzoom"));
        } else if self.is_live() {
            hints.push(("p", "pause"));
        }
        hints.extend([("?", "help"), ("q", "quit")]);
        hints
    }
}
