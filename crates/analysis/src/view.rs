//! Turns a profile into one view of time.

use crate::path::Paths;
use crate::selection::View;
use crate::{Error, Profile, Recording, Selection};

impl View {
    /// Whether its rows are made from spans, in place of the recorded ones.
    pub fn is_of_spans(self, recording: &Recording, profile: &Profile) -> bool {
        self == Self::CriticalPath
            || profile.filter.spans.is_given()
            || recording.about.schedule.is_partial()
    }

    /// Turns the periods of the rows into nanoseconds, and fills the table of threads. Call it once,
    /// after the last sample. For spans, the profile must have been told to [`Profile::keep_moments`].
    pub fn apply(self, recording: &Recording, profile: &mut Profile) -> Result<Selection, Error> {
        if !self.is_of_spans(recording, profile) {
            return self.divide_time(recording, profile);
        }
        let paths = Paths::new(recording, profile)?;
        let spans = paths.chosen_spans(profile)?;
        paths.report_losses(&spans);
        Ok(paths.select(profile, self, &spans))
    }
}
