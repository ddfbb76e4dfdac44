//! The samples that a screen is made from.

use analysis::breakdown::Zoom;
use analysis::function::FramePolicy;
use analysis::programs::{self, Grouping, Summary};
use analysis::{NoticeCode, Profile, Recording, Row, Selected, Selection, Total};

use super::sheet;

/// A whole file, or one interval of a live view.
pub struct Snapshot {
    profile: Profile,
    /// At least one.
    pub selections: Vec<Selection>,
    /// For each selection. The kernel's statistics move on, so they are read at once.
    programs: Vec<Vec<Summary>>,
    /// How long the interval was. `None` for a file.
    pub seconds: Option<f64>,
    pub policy: FramePolicy,
    pub is_exact: bool,
}

/// Which of a snapshot's samples to look at.
#[derive(Default)]
pub struct Focus {
    /// An index into [`Snapshot::selections`].
    pub selection: usize,
    /// The waits, in place of that selection.
    pub waits: bool,
    pub zooms: Vec<Zoom>,
}

pub struct Scope<'a> {
    pub recording: &'a Recording<'a>,
    /// Its rows are only those in focus.
    pub profile: &'a Profile,
    /// Its total is what shares are of.
    pub selection: Selection,
    pub policy: FramePolicy,
    pub unzoomed: Total,
    /// Of the whole snapshot.
    pub programs: &'a [Summary],
    pub is_zoomed: bool,
    pub is_live: bool,
}

impl Snapshot {
    pub fn new(
        recording: &Recording,
        profile: Profile,
        selections: Vec<Selection>,
        seconds: Option<f64>,
    ) -> Self {
        let summarize = |selection: &Selection| {
            programs::summarize(recording, &profile, &selection.events, Grouping::ByName)
        };
        let mut programs: Vec<Vec<Summary>> = selections.iter().map(summarize).collect();
        // In a live view the kernel's figures and the samples are of slightly different intervals.
        let timed = programs.iter_mut().flatten().filter_map(|summary| summary.kernel.as_mut());
        timed.for_each(|kernel| kernel.disagrees &= seconds.is_none());
        let is_exact = selections.iter().any(|it| it.is_exact(recording));
        Self { profile, selections, programs, seconds, policy: FramePolicy::default(), is_exact }
    }

    pub fn has_samples(&self) -> bool {
        !self.profile.rows.is_empty()
    }

    pub fn look<T>(
        &mut self,
        recording: &Recording,
        focus: &Focus,
        at: impl FnOnce(&mut Scope<'_>) -> T,
    ) -> T {
        let mut selection = match focus.waits {
            true => Selection::of_waits(recording, &self.profile),
            false => self.selections[focus.selection].clone(),
        };
        let (profile, policy, unzoomed) = (&self.profile, self.policy, selection.total);
        let mut rows = Zoom::narrow(
            &focus.zooms,
            &Selected { recording, profile, selection: &selection, policy },
        );
        if !focus.zooms.is_empty() {
            selection.total = rows.iter().map(Row::total).sum();
        }
        std::mem::swap(&mut self.profile.rows, &mut rows);
        let seen = at(&mut Scope {
            recording,
            profile: &self.profile,
            selection,
            policy,
            unzoomed,
            programs: &self.programs[focus.selection],
            is_zoomed: !focus.zooms.is_empty(),
            is_live: self.seconds.is_some(),
        });
        self.profile.rows = rows;
        seen
    }
}

impl Scope<'_> {
    /// Such as "12 samples".
    pub fn amount(&self, part: Total) -> String {
        match self.selection.is_exact(self.recording) {
            true => format!("{} instructions", part.period),
            false => format!("{} samples", part.samples),
        }
    }

    pub fn selected(&self) -> Selected<'_> {
        let Self { recording, profile, ref selection, policy, .. } = *self;
        Selected { recording, profile, selection, policy }
    }

    pub fn percent(&self, part: Total) -> f64 {
        part.percent_of(self.selection.total)
    }

    /// Blank for nothing.
    pub fn share(&self, part: Total) -> String {
        if part == Total::default() { String::new() } else { sheet::share(self.percent(part)) }
    }

    /// The text of the recording's notice with this code.
    pub fn notice(&mut self, code: NoticeCode) -> Option<String> {
        let mut notices = analysis::notices(self.recording).into_iter();
        notices.find(|notice| notice.code == code).map(|notice| notice.text)
    }
}
