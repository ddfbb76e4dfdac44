//! The flags that choose the one selection that a graph or a comparison is made of.

use analysis::Selection;
use analysis::waits::View;
use analysis::{Notice, NoticeCode, Profile, Recording, split_event};
use anyhow::{Context, Result, bail};

use crate::input;
use crate::values;

#[derive(clap::Args)]
#[group(id = "selection")]
pub struct Args {
    /// The event to show, as it was recorded [default: the first that has samples]
    #[arg(short, long, value_name = "EVENT", conflicts_with = "view")]
    event: Option<String>,
    #[command(flatten)]
    pub views: input::view::Args,
}

impl Args {
    /// `None` if an event is to be shown as it was recorded.
    pub fn view(&self, recording: &Recording) -> Option<View> {
        self.views.view(recording).filter(|_| self.event.is_none())
    }

    /// Call this once, after the last sample. The selection has a cost.
    pub fn apply(&self, recording: &Recording, profile: &mut Profile) -> Result<Selection> {
        let Some(view) = self.view(recording) else {
            let selection = self.event_selection(recording, profile)?;
            let mut others = self.sampled_events(recording, profile);
            others.retain(|other| *other != selection);
            if self.event.is_none() && !others.is_empty() {
                let text =
                    format!("this is {} alone; -e chooses {}", selection.name, names(&others));
                recording.about.add_notice(Notice::note(NoticeCode::OtherEvents, text));
            }
            return Ok(selection);
        };
        let selection = view.apply(recording, profile)?;
        require_cost(profile, &selection)?;
        Ok(selection)
    }

    pub fn event_selection(&self, recording: &Recording, profile: &Profile) -> Result<Selection> {
        let selections = self.events(recording, profile);
        let selection = match &self.event {
            Some(name) => find(&selections, values::text::trim(name)).with_context(|| {
                let selections = Selection::for_each_event(recording, profile);
                format!("the recording has no event {name}; it has {}", names(&selections))
            })?,
            None => (selections.iter().find(|selection| has_cost(profile, selection)))
                .or_else(|| selections.iter().max_by_key(|selection| selection.total.samples))
                .context("the recording has no events")?,
        };
        require_cost(profile, selection)?;
        Ok(selection.clone())
    }

    pub fn sampled_events(&self, recording: &Recording, profile: &Profile) -> Vec<Selection> {
        let mut selections = self.events(recording, profile);
        selections.retain(|selection| has_cost(profile, selection));
        selections
    }

    /// The kinds of core are apart if `-e` names one.
    fn events(&self, recording: &Recording, profile: &Profile) -> Vec<Selection> {
        let selections = self.views.events(recording, profile);
        match &self.event {
            Some(name) if find(&selections, name).is_none() => {
                Selection::for_each_part(recording, profile)
            }
            _ => selections,
        }
    }
}

fn find<'a>(selections: &'a [Selection], name: &str) -> Option<&'a Selection> {
    let exact = selections.iter().find(|selection| selection.name == name);
    exact.or_else(|| {
        selections.iter().find(|selection| split_event::answers_to(&selection.name, name))
    })
}

fn has_cost(profile: &Profile, selection: &Selection) -> bool {
    selection.rows(profile).any(|row| row.period > 0)
}

pub fn require_cost(profile: &Profile, selection: &Selection) -> Result<()> {
    if has_cost(profile, selection) {
        Ok(())
    } else if selection.total.period > 0
        || !profile.filter.times.0.is_empty()
        || !profile.filter.cpus.is_empty()
    {
        bail!(
            "no sample of {} passes the filters; `perfbee report` shows what there is",
            selection.name
        )
    } else {
        bail!(
            "the recording has no samples of {}; record for longer, or with a higher -F",
            selection.name
        )
    }
}

fn names(selections: &[Selection]) -> String {
    selections.iter().map(|selection| &*selection.name).collect::<Vec<_>>().join(", ")
}
