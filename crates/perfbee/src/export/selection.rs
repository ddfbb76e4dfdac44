//! The flags that choose the one table that a graph or a comparison is made of.

use analysis::waits::{Table, View};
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

    /// Call this once, after the last sample. The table has a cost.
    pub fn apply(&self, recording: &Recording, profile: &mut Profile) -> Result<Table> {
        let Some(view) = self.view(recording) else {
            let table = self.event_table(recording, profile)?;
            let mut others = self.sampled_events(recording, profile);
            others.retain(|other| *other != table);
            if self.event.is_none() && !others.is_empty() {
                let text = format!("this is {} alone; -e chooses {}", table.name, names(&others));
                recording.about.add_notice(Notice::note(NoticeCode::OtherEvents, text));
            }
            return Ok(table);
        };
        let table = view.apply(recording, profile)?;
        require_cost(profile, &table)?;
        Ok(table)
    }

    pub fn event_table(&self, recording: &Recording, profile: &Profile) -> Result<Table> {
        let tables = self.events(recording, profile);
        let table = match &self.event {
            Some(name) => find(&tables, values::text::trim(name)).with_context(|| {
                let tables = Table::for_each_event(recording, profile);
                format!("the recording has no event {name}; it has {}", names(&tables))
            })?,
            None => (tables.iter().find(|table| has_cost(profile, table)))
                .or_else(|| tables.iter().max_by_key(|table| table.total.samples))
                .context("the recording has no events")?,
        };
        require_cost(profile, table)?;
        Ok(table.clone())
    }

    pub fn sampled_events(&self, recording: &Recording, profile: &Profile) -> Vec<Table> {
        let mut tables = self.events(recording, profile);
        tables.retain(|table| has_cost(profile, table));
        tables
    }

    /// The kinds of core are apart if `-e` names one.
    fn events(&self, recording: &Recording, profile: &Profile) -> Vec<Table> {
        let tables = self.views.events(recording, profile);
        match &self.event {
            Some(name) if find(&tables, name).is_none() => Table::for_each_part(recording, profile),
            _ => tables,
        }
    }
}

fn find<'a>(tables: &'a [Table], name: &str) -> Option<&'a Table> {
    let exact = tables.iter().find(|table| table.name == name);
    exact.or_else(|| tables.iter().find(|table| split_event::answers_to(&table.name, name)))
}

fn has_cost(profile: &Profile, table: &Table) -> bool {
    profile.rows.iter().any(|row| row.period > 0 && table.has(row))
}

pub fn require_cost(profile: &Profile, table: &Table) -> Result<()> {
    if has_cost(profile, table) {
        Ok(())
    } else if table.total.period > 0
        || !profile.filter.times.0.is_empty()
        || !profile.filter.cpus.is_empty()
    {
        bail!(
            "no sample of {} passes the filters; `perfbee report` shows what there is",
            table.name
        )
    } else {
        bail!(
            "the recording has no samples of {}; record for longer, or with a higher -F",
            table.name
        )
    }
}

fn names(tables: &[Table]) -> String {
    tables.iter().map(|table| &*table.name).collect::<Vec<_>>().join(", ")
}
