//! One sheet, and what the person has done with it: the selection, the search and the folds.

use rustc_hash::FxHashSet;

use super::place::Place;
use super::sheet::{Line, Sheet};

/// Column widths follow these many rows of a list, so that the cold end does not cramp the hot one.
const ROWS_THAT_SET_WIDTHS: usize = 500;

pub struct Screen {
    pub place: Place,
    pub sheet: Sheet,
    pub widths: Vec<usize>,
    /// The indices of the lines that are neither folded away nor hidden by the search.
    pub visible: Vec<usize>,
    /// Indices into `visible`.
    pub cursor: usize,
    pub top: usize,
    pub query: String,
    /// The sheet is not that of the present samples and focus.
    pub is_stale: bool,
    /// Until then the selection stays on the hottest line.
    has_moved: bool,
    /// The keys of the lines whose fold differs from `all_unfolded`.
    toggled: FxHashSet<String>,
    all_unfolded: bool,
}

impl Screen {
    pub fn new(place: Place) -> Self {
        Self {
            place,
            sheet: Sheet::saying("Reading..."),
            widths: Vec::new(),
            visible: Vec::new(),
            cursor: 0,
            top: 0,
            query: String::new(),
            is_stale: true,
            has_moved: false,
            toggled: FxHashSet::default(),
            all_unfolded: false,
        }
    }

    pub fn selected(&self) -> Option<&Line> {
        self.visible.get(self.cursor).map(|&index| &self.sheet.lines[index])
    }

    /// Takes a newer sheet. The selection stays with its line.
    pub fn show(&mut self, sheet: Sheet) {
        let followed = self.selected().filter(|_| self.has_moved).map(|line| line.key.clone());
        self.widths = sheet.widths(ROWS_THAT_SET_WIDTHS);
        (self.sheet, self.is_stale) = (sheet, false);
        let mut lines = self.sheet.lines.iter();
        let wanted = match (followed, &self.place) {
            (Some(key), _) => lines.position(|line| !key.is_empty() && line.key == key),
            (None, Place::Source { line: Some(key), .. }) => {
                lines.position(|line| line.key.contains(key)).or_else(|| self.hottest_after(None))
            }
            (None, _) if self.sheet.is_listing => self.hottest_after(None),
            (None, _) => Some(0),
        };
        self.lay_out(wanted);
    }

    /// Works out what is visible, and selects the line at `wanted` if it is.
    fn lay_out(&mut self, wanted: Option<usize>) {
        let (lines, query) = (&self.sheet.lines, self.query.to_lowercase());
        let is_visible = |&index: &usize| match lines[index].parent {
            Some(parent) => self.is_unfolded(parent),
            None => self.sheet.is_listing || matches(&lines[index], &query),
        };
        self.visible = (0..lines.len()).filter(is_visible).collect();
        let found = wanted.and_then(|wanted| self.visible.binary_search(&wanted).ok());
        self.cursor = found.unwrap_or(self.cursor).min(self.visible.len().saturating_sub(1));
    }

    fn is_unfolded(&self, index: usize) -> bool {
        self.all_unfolded != self.toggled.contains(&self.sheet.lines[index].key)
    }

    pub fn move_by(&mut self, lines: isize) {
        let last = self.visible.len().saturating_sub(1);
        self.cursor = self.cursor.saturating_add_signed(lines).min(last);
        self.has_moved = true;
    }

    /// Scrolls as little as keeps the selection in sight, or to its middle after a leap.
    pub fn scroll(&mut self, height: usize) {
        if self.cursor + 1 < self.top || self.cursor > self.top + height {
            self.top = self.cursor.saturating_sub(height / 2);
        }
        let highest = (self.cursor + 1).saturating_sub(height);
        self.top = self.top.max(highest).min(self.cursor);
        self.top = self.top.min(self.visible.len().saturating_sub(height));
    }

    /// The selected line, or the one that it is folded under.
    fn selected_parent(&self) -> Option<usize> {
        self.selected()?.parent.or(self.visible.get(self.cursor).copied())
    }

    pub fn toggle_fold(&mut self, height: usize) {
        let Some(index) = self.selected_parent() else { return };
        self.flip(index);
        self.select(Some(index));
        // Brings what was unfolded into sight.
        let is_under = |&&at: &&usize| self.sheet.lines[at].parent == Some(index);
        let end = self.cursor + 1 + self.visible.iter().filter(is_under).count();
        self.top = self.top.max(end.saturating_sub(height)).min(self.cursor);
    }

    fn flip(&mut self, index: usize) {
        let key = &self.sheet.lines[index].key;
        if !self.toggled.remove(key) {
            self.toggled.insert(key.clone());
        }
    }

    pub fn toggle_all_folds(&mut self) {
        self.all_unfolded = !self.all_unfolded;
        self.toggled.clear();
        self.select(self.selected_parent());
    }

    fn select(&mut self, index: Option<usize>) {
        self.has_moved = true;
        self.lay_out(index);
    }

    /// The hottest line that is not hotter than the one at `index`, or else the hottest of all.
    fn hottest_after(&self, index: Option<usize>) -> Option<usize> {
        let lines = &self.sheet.lines;
        let is_hot = |&at: &usize| lines[at].parent.is_none() && lines[at].heat > 0.0;
        let mut hot: Vec<usize> = (0..lines.len()).filter(is_hot).collect();
        hot.sort_by(|&a, &b| lines[b].heat.total_cmp(&lines[a].heat));
        let next = hot.iter().position(|&at| Some(at) == index).map_or(0, |rank| rank + 1);
        hot.get(next).or(hot.first()).copied()
    }

    pub fn select_next_hottest(&mut self) {
        self.select(self.hottest_after(self.selected_parent()));
    }

    /// Applies `query`: a list keeps the lines that have it, and a listing goes to the first.
    pub fn search(&mut self) {
        if self.sheet.is_listing {
            return self.select_match(0, true);
        }
        let selected = self.visible.get(self.cursor).copied().filter(|_| self.query.is_empty());
        (self.cursor, self.has_moved) = (0, selected.is_some_and(|index| index > 0));
        self.lay_out(selected);
    }

    /// Goes round the listing to a match, starting `skip` lines away from the selection.
    pub fn select_match(&mut self, skip: usize, forwards: bool) {
        let (lines, query) = (&self.sheet.lines, self.query.to_lowercase());
        let Some(&from) = self.visible.get(self.cursor).filter(|_| !query.is_empty()) else {
            return;
        };
        let count = lines.len();
        let at = |step: usize| (from + if forwards { step } else { 2 * count - step }) % count;
        let found = (skip..count + skip).map(at).find(|&index| matches(&lines[index], &query));
        if let Some(parent) = found.and_then(|index| lines[index].parent)
            && !self.is_unfolded(parent)
        {
            self.flip(parent);
        }
        self.select(found.or(Some(from)));
    }

    pub fn match_count(&self) -> usize {
        let query = self.query.to_lowercase();
        self.sheet.lines.iter().filter(|line| matches(line, &query)).count()
    }
}

/// `query` is in lower case.
fn matches(line: &Line, query: &str) -> bool {
    query.is_empty() || line.cells.iter().any(|cell| cell.to_lowercase().contains(query))
}
