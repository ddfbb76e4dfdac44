//! Which of a profile's rows are shown together: those of one event, or of one view of time.

use std::collections::BTreeMap;

use perfdata::exact::Exact;

use crate::sample::Kind;
use crate::{Profile, Recording, Row, Total, split_event};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    Cpu,
    OffCpu,
    Wall,
    CriticalPath,
}

impl View {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::OffCpu => "off-cpu",
            Self::Wall => "wall",
            Self::CriticalPath => "critical-path",
        }
    }

    /// Whether it has the time of an event of this kind, or with `None` running time.
    pub(crate) fn has(self, kind: Option<Kind>) -> bool {
        self != if kind.is_some() { Self::Cpu } else { Self::OffCpu }
    }

    /// `Wall` for a recording that has all three states.
    pub fn default_for(recording: &Recording) -> Option<Self> {
        recording.has_switches().then_some(Self::Wall)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    /// The event's name, or the view's.
    pub name: String,
    pub events: Vec<usize>,
    /// Of the rows that the filter dropped too.
    pub total: Total,
    /// Periods are nanoseconds.
    pub is_time: bool,
    pub view: Option<View>,
}

impl Selection {
    /// The periods of `events` must be nanoseconds, as [`View::apply`] makes them.
    pub fn of_view(view: View, events: Vec<usize>, profile: &Profile) -> Self {
        let total = events.iter().map(|&event| profile.total(event)).sum();
        Self { name: view.name().into(), events, total, is_time: true, view: Some(view) }
    }

    /// Every wait, as it was recorded.
    pub fn of_waits(recording: &Recording, profile: &Profile) -> Self {
        let all = recording.events();
        let events = (0..all.len()).filter(|&at| Kind::is_wait(&all[at])).collect();
        let waits = Self::of_view(View::OffCpu, events, profile);
        Self { name: "waiting time".into(), view: None, ..waits }
    }

    /// One for each event that has samples of its own, over all kinds of core.
    pub fn for_each_event(recording: &Recording, profile: &Profile) -> Vec<Self> {
        let first_parts = split_event::first_parts(recording.events());
        let mut wholes = BTreeMap::<usize, Self>::new();
        for part in Self::for_each_part(recording, profile) {
            let first = first_parts[part.events[0]];
            if let Some(whole) = wholes.get_mut(&first) {
                whole.name = split_event::whole_name(&recording.events()[first]);
                whole.events.extend(part.events);
                whole.total += part.total;
            } else {
                wholes.insert(first, part);
            }
        }
        wholes.into_values().collect()
    }

    /// Like [`Selection::for_each_event`], but as in perf each kind of core has its own.
    pub fn for_each_part(recording: &Recording, profile: &Profile) -> Vec<Self> {
        let events = recording.events().iter().enumerate();
        let own = events.filter(|(_, event)| Kind::is_wait(event) || Kind::of(event).is_none());
        own.map(|(index, event)| Self {
            name: event.name.clone(),
            events: vec![index],
            total: profile.total(index),
            is_time: event.attr.is_clock() || Kind::is_wait(event),
            view: None,
        })
        .collect()
    }

    pub fn has(&self, row: &Row) -> bool {
        self.events.contains(&usize::from(row.event))
    }

    pub fn rows<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = &'a Row> + Clone {
        profile.rows.iter().filter(|row| self.has(row))
    }

    /// Whether its costs were counted. Then the number of its samples means nothing.
    pub fn is_exact(&self, recording: &Recording) -> bool {
        self.events.iter().any(|&event| Exact::of(&recording.events()[event]).is_some())
    }

    pub fn has_waits(&self, recording: &Recording) -> bool {
        self.events.iter().any(|&event| Kind::is_wait(&recording.events()[event]))
    }
}
