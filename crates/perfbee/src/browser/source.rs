//! The screen of annotated source.

use analysis::NoticeCode;
use analysis::annotate::{Choice, Costs, Subject};
use analysis::{LocationId, Recording};

use super::Place;
use super::scope::Scope;
use super::sheet::Sheet;
use crate::annotate::listing::{Listing, Style, line_key};
use crate::annotate::shares::{PercentType, Shares};

const STYLE: Style =
    Style { counts: false, full_paths: false, source: true, instructions: true, narrow: true };

/// The source of the function at a location, opened at its line.
pub fn place_of_line(recording: &Recording, at: LocationId) -> Option<Place> {
    let frame = &recording.frames(at)[0];
    let line = Some(line_key(frame.file.as_deref(), frame.line));
    Some(Place::Source { choice: Choice::at(recording, at)?, line })
}

pub fn of_choice(scope: &mut Scope<'_>, choice: &Choice) -> Sheet {
    let costs = Costs::gather(scope.recording, scope.profile, &scope.selection.events);
    list(scope, &costs, choice)
}

/// Among functions with one name, the caller's own program or binary has the likeliest.
pub fn of_callee(scope: &mut Scope<'_>, name: &str, caller: &Subject) -> Sheet {
    let costs = Costs::gather(scope.recording, scope.profile, &scope.selection.events);
    let found = costs.find(scope.recording, name.trim_end_matches("@plt"));
    let is_near = |it: &&Choice| {
        it.subject == *caller || it.subject.dso().is_some_and(|dso| Some(dso) == caller.dso())
    };
    match found.iter().find(is_near).or(found.first()) {
        Some(choice) => list(scope, &costs, choice),
        None => Sheet { is_absent: true, ..Sheet::saying(format!("No sample fell in {name}.")) },
    }
}

fn list(scope: &mut Scope<'_>, costs: &Costs, choice: &Choice) -> Sheet {
    let annotations = costs.annotate_choice(scope.recording, choice);
    let shares = Shares::new(PercentType::default(), &annotations, scope.selection.total);
    let listing = Listing { annotations: &annotations, shares: &shares, style: STYLE };
    let notices = crate::annotate::notices(scope.recording, &scope.selection.events, &annotations);
    let mut intro = listing.intro(&scope.selection.name);
    // The programs that tail calls lead to have headings of their own.
    intro.drain(1..intro.len() - 1);
    let is_about_it = |code| code != NoticeCode::BpfHelpersUncounted;
    intro.extend(notices.iter().filter(|it| is_about_it(it.code)).map(|it| it.text.clone()));
    Sheet { intro, notices, is_absent: shares.shown.samples == 0, ..listing.sheet() }
}
