//! Puts one track of the timeline into its thread's tables.

use analysis::text::printable;
use analysis::timeline::Track;
use analysis::tree::Category;
use analysis::{LocationId, Selected};
use rustc_hash::FxHashMap;

use super::meta::{Weights, milliseconds};
use super::tables::{Cause, FrameText, MarkerData, Tables};

pub fn tables(selected: &Selected, track: &Track, weights: &Weights) -> Tables {
    let (first, _) = selected.recording.about.span();
    let mut tables = Tables::default();
    let (mut stacks, mut frames_at) = (FxHashMap::default(), FxHashMap::default());
    for point in &track.points {
        let mut stack = *stacks.entry(point.stack).or_insert_with(|| {
            let mut stack = None;
            for &at in selected.profile.stack(point.stack).iter().rev() {
                let frames =
                    frames_at.entry(at).or_insert_with(|| frames(&mut tables, selected, at));
                frames.iter().for_each(|&frame| stack = Some(tables.stack(stack, frame)));
            }
            stack
        });
        let end = milliseconds(point.time - first);
        let start = point.start.map(|start| milliseconds(start - first));
        if let Some(category) = Category::of_wait(selected.recording, point.event) {
            if let Some(start) = start {
                let data = MarkerData::Wait { cause: Cause { stack } };
                tables.add_marker(category.name(), category, (start, end), data);
            }
            let name = category.wait_frame();
            let frame =
                tables.frame(&FrameText { name, module: "", file: None, line: None, category });
            stack = Some(tables.stack(stack, frame));
        }
        let weight = point.cost / weights.period;
        match start {
            _ if weight == 0.0 => {}
            // The graph colours the time between two samples, so a wait has one at each end.
            Some(start) => {
                [start, end].into_iter().for_each(|at| tables.add_sample(at, stack, weight / 2.0))
            }
            None => tables.add_sample(end, stack, weight),
        }
    }
    tables
}

/// The outermost comes first.
fn frames(tables: &mut Tables, selected: &Selected, at: LocationId) -> Vec<u32> {
    let frames = selected.frames(at).into_iter().rev().map(|(function, frame)| {
        tables.frame(&FrameText {
            name: &printable(&function.label()),
            module: &printable(&function.owner),
            file: frame.file.as_deref().map(printable).as_deref(),
            line: frame.line.filter(|&line| line != 0),
            category: function.kind.into(),
        })
    });
    frames.collect()
}
