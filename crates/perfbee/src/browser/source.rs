//! The screen of annotated source.

use analysis::NoticeCode;
use analysis::function::Function;
use analysis::listing::{Choice, CodeCosts, Listing};

use super::listing::{Layout, Style};
use super::scope::Scope;
use super::shares::{PercentType, Shares};
use super::sheet::Sheet;

const STYLE: Style =
    Style { counts: false, full_paths: false, source: true, instructions: true, narrow: true };

pub fn of_choice(scope: &mut Scope<'_>, choice: &Choice) -> Sheet {
    let costs = CodeCosts::gather(&scope.selected());
    list(scope, &costs, choice)
}

/// Among functions with one name, the caller's own program or binary has the likeliest.
pub fn of_callee(scope: &mut Scope<'_>, name: &str, caller: &Function) -> Sheet {
    let costs = CodeCosts::gather(&scope.selected());
    let found = costs.find(scope.recording, name.trim_end_matches("@plt"));
    let is_near = |it: &&Choice| {
        it.function.whole() == *caller
            || it.function.dso().is_some_and(|dso| Some(dso) == caller.dso())
    };
    match found.iter().find(is_near).or(found.first()) {
        Some(choice) => list(scope, &costs, choice),
        None => Sheet { is_absent: true, ..Sheet::saying(format!("No sample fell in {name}.")) },
    }
}

fn list(scope: &mut Scope<'_>, costs: &CodeCosts, choice: &Choice) -> Sheet {
    let listings = costs.listings(scope.recording, choice);
    let shares = Shares::new(PercentType::default(), &listings, scope.selection.total);
    let layout = Layout::new(&listings, &shares, STYLE);
    let notices = Listing::notices(&listings, &scope.selected());
    let mut intro = layout.intro(&scope.selection.name);
    // The programs that tail calls lead to have headings of their own.
    intro.drain(1..intro.len() - 1);
    let is_about_it = |code| code != NoticeCode::BpfHelpersUncounted;
    intro.extend(notices.iter().filter(|it| is_about_it(it.code)).map(|it| it.text.clone()));
    Sheet { intro, notices, is_absent: shares.shown.samples == 0, ..layout.sheet() }
}
