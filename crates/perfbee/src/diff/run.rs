//! Reads the recordings, and checks that they can be compared.

use std::path::Path;

use analysis::diff::Run;
use analysis::{Notice, NoticeCode, Profile, Selected, Shown, programs};
use anyhow::{Context, Result, ensure};
use perfdata::Attr;
use perfdata::attr::{field, flag, kind};

use super::Args;
use crate::input;

pub fn read(path: &Path, args: &Args) -> Result<Run> {
    let name = path.display().to_string();
    let (replay, filter) = input::open(path, &args.filter, &args.symbols)?;
    let mut profile = Profile::new(filter);
    args.selection.views.prepare(&mut profile);
    let (replay, mut profile) = input::profile(replay, profile).with_context(|| name.clone())?;
    let recording = replay.recording();
    let selection = args.selection.apply(&recording, &mut profile).with_context(|| name.clone())?;
    if let Some(notice) = programs::helpers_uncounted(&recording, &selection.events) {
        recording.about.add_notice(notice);
    }
    Ok(Run::new(replay, profile, selection))
}

/// Fails if the two measure different things. Warns if they measure one thing differently.
pub fn check_comparable(
    [(name, run), (other_name, other)]: [(&Path, &Run); 2],
) -> Result<Vec<Notice>> {
    let (ours, theirs) = (attr(run), attr(other));
    // The numbers of other kinds of event differ between machines, as does the PMU in the high half.
    let is_generic = matches!(ours.kind, kind::HARDWARE | kind::CACHE);
    let is_same_event = (is_generic
        && (ours.kind, ours.config as u32) == (theirs.kind, theirs.config as u32))
        || (ours.is_clock() && theirs.is_clock());
    ensure!(
        run.selection.view == other.selection.view
            && (run.selection.name == other.selection.name || is_same_event),
        "{} measures {} and {} measures {}; choose what both have, with --view or -e",
        name.display(),
        run.selection.name,
        other_name.display(),
        other.selection.name
    );
    let [least, other_least] = [run, other].map(|run| {
        let recorded = run.recording().about.schedule.start.as_ref().map_or(0, |it| it.min_span);
        recorded.max(run.profile.filter.spans.min_length.unwrap_or(0))
    });
    ensure!(
        least == other_least,
        "{} and {} keep different spans; add --min-span {}ns",
        name.display(),
        other_name.display(),
        least.max(other_least)
    );
    let differences = [
        (
            ours.has(flag::EXCLUDE_KERNEL) != theirs.has(flag::EXCLUDE_KERNEL),
            "samples of the kernel",
        ),
        (ours.has(flag::EXCLUDE_USER) != theirs.has(flag::EXCLUDE_USER), "samples of user code"),
        (ours.samples(field::CALLCHAIN) != theirs.samples(field::CALLCHAIN), "call graphs"),
    ];
    let warning = |(_, what): (bool, &str)| {
        let text = format!(
            "not all of the recordings have {what}, which moves costs by itself; record them the same way"
        );
        Notice::warning(NoticeCode::DiffRecordedDifferently, text)
    };
    Ok(differences.into_iter().filter(|(differs, _)| *differs).map(warning).collect())
}

fn attr(run: &Run) -> Attr {
    run.selection
        .events
        .first()
        .map(|&event| run.recording().events()[event].attr)
        .unwrap_or_default()
}

/// The notices that bear on a comparison.
pub fn told(run: &Run) -> Vec<Notice> {
    let (recording, Run { profile, selection, .. }) = (&run.recording(), run);
    let selected = Selected { recording, profile, selection, policy: Default::default() };
    Shown::of_stacks(&selected).notices(recording)
}

/// A notice that not all recordings have starts with the names of those that do.
pub fn notices<'a>(
    runs: impl Iterator<Item = (&'a Path, &'a Run)>,
    of: impl Fn(&Run) -> Vec<Notice>,
) -> Vec<Notice> {
    let (mut found, mut count) = (Vec::<(Notice, Vec<String>)>::new(), 0);
    for (path, run) in runs {
        count += 1;
        for notice in of(run) {
            let name = path.display().to_string();
            match found.iter_mut().find(|(known, _)| *known == notice) {
                Some((_, names)) => names.push(name),
                None => found.push((notice, vec![name])),
            }
        }
    }
    let named = |(notice, names): (Notice, Vec<String>)| match names.len() < count {
        true => Notice { text: format!("{}: {}", names.join(", "), notice.text), ..notice },
        false => notice,
    };
    found.into_iter().map(named).collect()
}
