//! Narrows a profile to some of its stacks.

use std::sync::Arc;

use crate::function::{Function, Functions};
use crate::{Row, Selected, programs};

#[derive(Debug, Clone, PartialEq)]
pub enum Zoom {
    /// The stacks that go through it.
    Function(Function),
    /// What counts for a BPF program, or for a dispatch, by name.
    Program(Arc<str>),
    Process {
        pid: u32,
        name: String,
    },
}

impl Zoom {
    /// The rows that all of `zooms` leave.
    pub fn narrow(zooms: &[Self], selected: &Selected) -> Vec<Row> {
        let Selected { recording, profile, policy, .. } = *selected;
        let mut functions = Functions::new(policy);
        let mut rows: Vec<Row> = selected.rows().map(|(row, _)| *row).collect();
        for zoom in zooms {
            match zoom {
                Self::Function(function) => {
                    let id = functions.id(function);
                    let mut has_it = |&at: &_| functions.at(recording, at).contains(&id);
                    rows.retain(|row| profile.stack(row.stack).iter().any(&mut has_it));
                }
                Self::Program(name) => rows.retain(|row| {
                    let stack = profile.stack(row.stack);
                    match programs::innermost(recording, stack) {
                        Some(depth) => programs::name_at(recording, stack[depth]) == *name,
                        None => programs::dispatch(recording, profile, row)
                            .is_some_and(|it| it.name == *name),
                    }
                }),
                Self::Process { pid, .. } => {
                    rows.retain(|row| recording.thread(row.thread).pid == *pid)
                }
            }
        }
        rows
    }
}
