//! One of the two recordings.

use std::path::Path;

use analysis::diff::Tally;
use analysis::waits::Table;
use analysis::{Notice, Profile, Recording, programs};
use anyhow::{Context, Result, ensure};
use export::svg::Side;
use perfdata::Attr;
use perfdata::attr::{field, flag, kind};

use super::Args;
use crate::input;

pub struct Run {
    name: String,
    recording: Recording,
    profile: Profile,
    pub table: Table,
}

impl Run {
    pub fn read(path: &Path, args: &Args) -> Result<Self> {
        let name = path.display().to_string();
        let (replay, filter) = input::open(path, &args.filter, &args.symbols)?;
        let mut profile = Profile::new(filter);
        args.selection.views.prepare(&mut profile);
        let (mut recording, mut profile) =
            input::profile(replay, profile).with_context(|| name.clone())?;
        let table =
            args.selection.apply(&mut recording, &mut profile).with_context(|| name.clone())?;
        if let Some(notice) = programs::helpers_uncounted(&recording, &table.events) {
            recording.add_notice(notice);
        }
        Ok(Self { name, recording, profile, table })
    }

    /// Fails if the two measure different things. Warns if they measure one thing differently.
    pub fn check_comparable(&self, other: &Self) -> Result<Vec<Notice>> {
        let (ours, theirs) = (self.attr(), other.attr());
        // The numbers of other kinds of event differ between machines.
        let is_generic = matches!(ours.kind, kind::HARDWARE | kind::CACHE);
        let is_same_event = (is_generic
            && (ours.kind, ours.config) == (theirs.kind, theirs.config))
            || (ours.is_clock() && theirs.is_clock());
        ensure!(
            self.table.view == other.table.view
                && (self.table.name == other.table.name || is_same_event),
            "{} measures {} and {} measures {}; choose what both have, with --view or -e",
            self.name,
            self.table.name,
            other.name,
            other.table.name
        );
        let differences = [
            (
                ours.has(flag::EXCLUDE_KERNEL) != theirs.has(flag::EXCLUDE_KERNEL),
                "samples of the kernel",
            ),
            (
                ours.has(flag::EXCLUDE_USER) != theirs.has(flag::EXCLUDE_USER),
                "samples of user code",
            ),
            (ours.samples(field::CALLCHAIN) != theirs.samples(field::CALLCHAIN), "call graphs"),
        ];
        let warning = |(_, what): (bool, &str)| {
            let text = format!(
                "only one of the recordings has {what}, which moves costs by itself; record both the same way"
            );
            Notice::warning("diff-recorded-differently", text)
        };
        Ok(differences.into_iter().filter(|(differs, _)| *differs).map(warning).collect())
    }

    fn attr(&self) -> Attr {
        self.table
            .events
            .first()
            .map(|&event| self.recording.events()[event].attr)
            .unwrap_or_default()
    }

    pub fn tally(&mut self) -> Tally {
        Tally::new(&mut self.recording, &self.profile, &self.table)
    }

    /// A notice that only one of the two has starts with that one's name.
    pub fn notices(&mut self, other: &mut Self) -> Vec<Notice> {
        let (ours, theirs) = (self.recording.notices(), other.recording.notices());
        let named = |name: &str, notice: &Notice| Notice {
            text: format!("{name}: {}", notice.text),
            ..notice.clone()
        };
        let first = ours
            .iter()
            .map(|it| if theirs.contains(it) { it.clone() } else { named(&self.name, it) });
        let second = theirs.iter().filter(|it| !ours.contains(it)).map(|it| named(&other.name, it));
        first.chain(second).collect()
    }

    pub fn side(&mut self) -> Side<'_> {
        Side { recording: &mut self.recording, profile: &self.profile, table: &self.table }
    }
}
