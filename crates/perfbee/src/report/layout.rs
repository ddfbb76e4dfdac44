//! What a report shows, once its flags have met the recording.

use analysis::waits::{Kind, View};
use analysis::{Frame, LocationId, Profile, Recording, Row};
use perfdata::attr::field;

use super::keys::Key;
use super::{Args, Percentage, graph, programs};

pub struct Layout {
    pub keys: Vec<Key>,
    pub children: bool,
    pub graph: Option<graph::Style>,
    pub inline: bool,
    pub full_paths: bool,
    pub max_stack: usize,
    pub percent_limit: f64,
    pub relative: bool,
}

impl Layout {
    pub fn new(
        args: &Args,
        mut keys: Vec<Key>,
        graph: Option<graph::Style>,
        of: &Recording,
    ) -> Self {
        let has_default_keys = args.sort.last().is_none_or(|list| list.starts_with('+'));
        let mixes_states = matches!(args.view.view(of), Some(View::Wall | View::OffCpu));
        if has_default_keys && mixes_states && !keys.contains(&Key::State) {
            keys.insert(1, Key::State);
        }
        let has_stacks = of
            .events()
            .iter()
            .any(|event| event.attr.samples(field::CALLCHAIN) || Kind::is_wait(event));
        // A program's row holds its helpers already, and is no frame of a stack.
        let is_of_programs = keys.iter().any(|&key| programs::is_key(key))
            && !keys.iter().any(|key| key.is_of_frame());
        let asks_for_graph = args.call_graph.is_some() || args.inverted;
        Self {
            keys,
            children: has_stacks && !args.no_children && !is_of_programs,
            graph: graph.filter(|_| has_stacks && (asks_for_graph || !is_of_programs)),
            inline: !args.no_inline,
            full_paths: args.full_source_path,
            max_stack: args.max_stack.map_or(usize::MAX, usize::from),
            percent_limit: args.percent_limit.unwrap_or(0.0),
            relative: args.percentage == Percentage::Relative,
        }
    }

    /// The frames that a location stands for in a stack, the innermost first.
    pub fn frames(&self, recording: &Recording, at: LocationId, with_lines: bool) -> Vec<Frame> {
        match self.inline {
            true => recording.frames(at).to_vec(),
            false => vec![recording.real_frame(at, with_lines)],
        }
    }

    pub fn stack<'a>(&self, profile: &'a Profile, row: &Row) -> &'a [LocationId] {
        let stack = profile.stack(row.stack);
        &stack[..stack.len().min(self.max_stack)]
    }

    pub fn reads_lines(&self) -> bool {
        self.keys.iter().any(|key| key.reads_lines())
    }
}
