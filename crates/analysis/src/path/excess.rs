//! Where slow spans spend time that typical ones do not.
//!
//! Both kinds of path go into one tree of function names. From its leaves up, a node is named once
//! it holds enough excess that no node under it has been named for. So a function that is slow in
//! many small callees is named, and not those.

use std::sync::Arc;

use perfdata::extension::Span;

use super::charge::Paths;
use crate::selection::View;
use crate::{Marker, Numbering, Profile, Recording, Row, waits};

/// A place is named if it has this part of a slow span's time in excess.
const LEAST_SHARE: f64 = 0.08;

/// One thread of a chain.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Step {
    pub thread: Arc<str>,
    /// `waits` for the next thread, `runs`, `waits for a CPU`, `waits for disk` and the like.
    pub state: Arc<str>,
    /// The program's own, the innermost first.
    pub functions: Vec<Arc<str>>,
}

#[derive(Debug, Clone)]
pub struct Excess {
    /// The span's own thread first.
    pub chain: Vec<Step>,
    /// Nanoseconds for each span.
    pub slow: f64,
    pub typical: f64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Label {
    Thread { name: Arc<str>, state: Arc<str> },
    Function(Arc<str>),
}

const ROOT: u32 = u32::MAX;

/// The largest excess comes first.
pub(super) fn find(paths: &Paths, profile: &mut Profile, sides: [&[Span]; 2]) -> Vec<Excess> {
    let (mut nodes, mut times) = (Numbering::<(u32, Label)>::default(), Vec::<[f64; 2]>::new());
    for (side, spans) in sides.into_iter().enumerate() {
        paths.select(profile, View::CriticalPath, spans);
        for row in &profile.rows {
            let labels = labels(paths.recording, profile, row).into_iter();
            let node = labels.fold(ROOT, |parent, label| nodes.index_of(&(parent, label)));
            times.resize(nodes.values.len(), [0.0; 2]);
            times[node as usize][side] += row.period as f64 / spans.len() as f64;
        }
    }
    let least = LEAST_SHARE * times.iter().map(|[slow, _]| slow).sum::<f64>();
    let mut found = Vec::new();
    for (node, &(parent, _)) in nodes.values.iter().enumerate().rev() {
        let [slow, typical] = times[node];
        if slow - typical >= least && slow > 0.0 {
            found.push(Excess { chain: chain(&nodes.values, node as u32), slow, typical });
        } else if let Some(sums) = times.get_mut(parent as usize) {
            *sums = [sums[0] + slow, sums[1] + typical];
        }
    }
    found.sort_by(|a, b| (b.slow - b.typical).total_cmp(&(a.slow - a.typical)));
    found
}

/// The outermost comes first.
fn labels(recording: &Recording, profile: &Profile, row: &Row) -> Vec<Label> {
    let stack = profile.stack(row.stack);
    let mut state: Arc<str> = match waits::state(recording, row) {
        "blocked" => match recording.function(stack[0]).name().trim_matches(['[', ']']) {
            cause @ ("timer" | "disk" | "network" | "interrupt") => format!("waits for {cause}"),
            cause => match cause.strip_prefix("woken by ") {
                Some(outsider) => format!("waits for {outsider}"),
                None => format!("is {cause}"),
            },
        }
        .into(),
        "runnable" => "waits for a CPU".into(),
        _ => "runs".into(),
    };
    let mut labels = Vec::new();
    for &at in stack {
        let module = &recording.location(at).module;
        if let Some(name) = Marker::thread_in(&module.name).filter(|_| module.is_marker()) {
            let state = std::mem::replace(&mut state, "waits".into());
            labels.push(Label::Thread { name: name.into(), state });
        } else {
            let own = waits::own_frames(recording, at).filter_map(|frame| frame.symbol.clone());
            labels.extend(own.map(Label::Function));
        }
    }
    labels.reverse();
    labels
}

fn chain(nodes: &[(u32, Label)], node: u32) -> Vec<Step> {
    let outwards = std::iter::successors(nodes.get(node as usize), |it| nodes.get(it.0 as usize));
    let (mut steps, mut functions) = (Vec::new(), Vec::new());
    for (_, label) in outwards {
        match label.clone() {
            Label::Function(name) => functions.push(name),
            Label::Thread { name, state } => {
                steps.push(Step { thread: name, state, functions: std::mem::take(&mut functions) });
            }
        }
    }
    steps.reverse();
    steps
}
