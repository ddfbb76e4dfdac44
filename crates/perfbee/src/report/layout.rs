//! What a report shows, once its flags have met the recording.

use analysis::Recording;
use analysis::function::FramePolicy;
use analysis::table::{Key, Query};
use analysis::waits::{Kind, View};
use perfdata::attr::field;

use super::args::{Args, Percentage};
use super::graph::Style;

pub struct Layout {
    pub args: Args,
    pub query: Query,
    pub graph: Option<Style>,
}

impl Layout {
    pub fn new(args: Args, mut keys: Vec<Key>, graph: Option<Style>, of: &Recording) -> Self {
        let has_default_keys = args.sort.last().is_none_or(|list| list.starts_with('+'));
        let mixes_states = args.view.view(of).is_some_and(|view| view != View::Cpu);
        if has_default_keys && mixes_states && !keys.contains(&Key::State) {
            keys.insert(1, Key::State);
        }
        let has_stacks = of
            .events()
            .iter()
            .any(|event| event.attr.samples(field::CALLCHAIN) || Kind::is_wait(event));
        // A program's row holds its helpers already, and is no frame of a stack.
        let is_of_programs =
            keys.iter().any(|key| key.is_of_program()) && !keys.iter().any(|key| key.is_of_frame());
        let asks_for_graph = args.call_graph.is_some() || args.inverted;
        let graph = graph.filter(|_| has_stacks && (asks_for_graph || !is_of_programs));
        let query = Query {
            keys,
            children: has_stacks && !args.no_children && !is_of_programs,
            graph: graph.as_ref().map(Style::call_graph),
            policy: FramePolicy::InlineAll.with_flags(args.inline, args.no_inline),
            full_paths: args.full_source_path,
            max_stack: args.max_stack.map_or(usize::MAX, usize::from),
            percent_limit: args.percent_limit.unwrap_or(0.0),
            relative: args.percentage == Percentage::Relative,
        };
        Self { args, query, graph }
    }
}
