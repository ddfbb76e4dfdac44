//! What a report shows, once its flags have met the recording.

use std::num::NonZeroU64;

use analysis::Recording;
use analysis::function::FramePolicy;
use analysis::table::{Key, Query};
use analysis::waits::{Kind, View};
use anyhow::{Result, ensure};
use perfdata::attr::field;

use super::args::{Args, Percentage};
use super::fields::{Field, Fields};
use super::graph::Style;

pub struct Layout {
    pub args: Args,
    pub query: Query,
    pub fields: Fields,
    pub graph: Option<Style>,
}

impl Layout {
    pub fn new(
        args: Args,
        (mut keys, fields): (Vec<Key>, Fields),
        graph: Option<Style>,
        of: &Recording,
    ) -> Result<Self> {
        let has_default_keys = args.sort.last().is_none_or(|list| list.starts_with('+'))
            && !(fields.replace_figures() && fields.keys().next().is_some());
        let mixes_states = args.view.view(of).is_some_and(|view| view != View::Cpu);
        if has_default_keys && mixes_states && !keys.contains(&Key::State) {
            keys.insert(1, Key::State);
        }
        if keys.contains(&Key::Time) {
            let has_waits = mixes_states || args.view.view(of).is_none() && of.has_waits();
            ensure!(
                !has_waits,
                "--sort time cannot divide a wait; add --view cpu, or choose with --time"
            );
            ensure!(!args.time_quantum.is_zero(), "--time-quantum must be more than 0");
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
        let shows_children =
            !fields.replace_figures() || args.children || fields.list.contains(&Field::Children);
        let query = Query {
            keys,
            children: has_stacks
                && !args.no_children
                && !args.hierarchy
                && !is_of_programs
                && shows_children,
            graph: graph.as_ref().map(Style::call_graph),
            policy: FramePolicy::InlineAll.with_flags(args.inline, args.no_inline),
            full_paths: args.full_source_path,
            max_stack: args.max_stack.map_or(usize::MAX, usize::from),
            // Small rows still count in those that they are nested in.
            percent_limit: args.percent_limit.filter(|_| !args.hierarchy).unwrap_or(0.0),
            relative: args.percentage == Percentage::Relative,
        };
        Ok(Self { args, query, fields, graph })
    }

    pub fn time_quantum(&self) -> Option<NonZeroU64> {
        let quantum = NonZeroU64::new(self.args.time_quantum.as_nanos() as u64);
        quantum.filter(|_| self.query.keys.contains(&Key::Time))
    }
}
