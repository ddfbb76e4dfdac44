//! The flags that choose between time on the CPU, off it, or both.

use std::time::Duration;

use analysis::Selection;
use analysis::waits::View;
use analysis::{Profile, Recording};
use anyhow::Result;

use crate::output;
use crate::values::quantity;

#[derive(clap::Args, Clone, Default)]
#[group(id = "view_flags")]
pub struct Args {
    /// Which time to show [default: wall for a recording with --off-cpu, else each event]
    #[arg(long, value_name = "VIEW")]
    view: Option<Choice>,
    /// Only waits at least this long: ms, or 50us, 2s
    #[arg(long, value_name = "TIME", value_parser = quantity::wait)]
    min_wait: Option<Duration>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Choice {
    /// Running
    Cpu,
    /// Blocked, or waiting for a CPU
    OffCpu,
    /// All three
    Wall,
    /// Whose time each span was, or the command: its own thread's, or its wakers'
    CriticalPath,
    /// Each event by itself, as it was recorded: one for each kind of core on a hybrid CPU
    Events,
}

impl Args {
    /// Call this before the first sample.
    pub fn prepare(&self, profile: &mut Profile) {
        if self.min_wait.is_some() && matches!(self.view, Some(Choice::Cpu)) {
            output::note("--min-wait chooses among waits, and --view cpu has none");
        }
        profile.waits.min_wait = self.min_wait.map_or(0, |wait| wait.as_nanos() as u64);
        if matches!(self.view, Some(Choice::CriticalPath)) || profile.filter.spans.is_given() {
            profile.keep_moments();
        }
    }

    pub fn is_given(&self) -> bool {
        self.view.is_some() || self.min_wait.is_some()
    }

    /// `None` shows each event by itself.
    pub fn view(&self, recording: &Recording) -> Option<View> {
        match self.view {
            Some(Choice::Cpu) => Some(View::Cpu),
            Some(Choice::OffCpu) => Some(View::OffCpu),
            Some(Choice::Wall) => Some(View::Wall),
            Some(Choice::CriticalPath) => Some(View::CriticalPath),
            Some(Choice::Events) => None,
            None if self.min_wait.is_some() => Some(View::OffCpu),
            None => View::default_for(recording),
        }
    }

    /// Whether an event that was split over kinds of core stays so.
    pub fn keeps_parts(&self) -> bool {
        matches!(self.view, Some(Choice::Events))
    }

    pub fn events(&self, recording: &Recording, profile: &Profile) -> Vec<Selection> {
        match self.keeps_parts() {
            true => Selection::for_each_part(recording, profile),
            false => Selection::for_each_event(recording, profile),
        }
    }

    /// Call this once, after the last sample.
    pub fn apply(&self, recording: &Recording, profile: &mut Profile) -> Result<Vec<Selection>> {
        Ok(match self.view(recording) {
            Some(view) => vec![view.apply(recording, profile)?],
            None => self.events(recording, profile),
        })
    }
}
