//! The cells that say which BPF program a row's cost belongs to.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::cell::Cell;
use crate::programs::{self, Dispatch};
use crate::{LocationId, Profile, Recording, Row, UNKNOWN};

const NOT_BPF: &str = "[not BPF]";

pub(super) enum Owner<'a> {
    Program { name: Arc<str>, id: Option<u32>, stack: &'a [LocationId] },
    Dispatch(Arc<Dispatch>),
    Nobody,
}

impl<'a> Owner<'a> {
    pub fn of(recording: &Recording, profile: &'a Profile, row: &Row) -> Self {
        let stack = profile.stack(row.stack);
        let Some(depth) = programs::innermost(recording, stack) else {
            return programs::dispatch(recording, profile, row)
                .map_or(Self::Nobody, Self::Dispatch);
        };
        let id = recording.location(stack[depth]).module.program();
        Self::Program { name: programs::name_at(recording, stack[depth]), id, stack }
    }

    pub fn name(&self, _: &Recording) -> Cell {
        match self {
            Self::Program { name, .. } => Cell::plain("prog", name),
            Self::Dispatch(dispatch) => dispatch_cell(dispatch, None),
            Self::Nobody => Cell::absent("prog", NOT_BPF),
        }
    }

    pub fn id(&self, _: &Recording) -> Cell {
        match self {
            Self::Program { name, id, .. } => {
                let text = format!("{}:{name}", id.map_or("?".into(), |id| id.to_string()));
                Cell::new(text, vec![("prog_id", json!(id)), ("prog", json!(**name))])
            }
            Self::Dispatch(dispatch) => dispatch_cell(dispatch, Some("prog_id")),
            Self::Nobody => Cell::absent("prog_id", NOT_BPF),
        }
    }

    /// Dispatch joins the row of its programs.
    pub fn attachments(&self, recording: &Recording) -> Cell {
        let cell = |places: &BTreeSet<String>| {
            let all: Vec<_> = places.iter().map(String::as_str).collect();
            Cell::new(programs::list(places), vec![("attach", json!(all.join(", ")))])
        };
        let known = match self {
            Self::Program { id, .. } => {
                id.and_then(|id| programs::entry_points(recording, id)).map(|it| cell(&it))
            }
            Self::Dispatch(it) => (!it.attachments.is_empty()).then(|| cell(&it.attachments)),
            Self::Nobody => return Cell::absent("attach", NOT_BPF),
        };
        known.unwrap_or_else(|| Cell::plain("attach", UNKNOWN))
    }

    /// Dispatch joins the row of its programs, if they have one loader.
    pub fn loader(&self, recording: &Recording) -> Cell {
        let loader_of = |&id: &u32| recording.about.programs.loader(id);
        let loader = match self {
            Self::Program { id, .. } => id.as_ref().and_then(loader_of),
            Self::Dispatch(dispatch) => {
                let first = dispatch.programs.first().and_then(loader_of);
                first.filter(|_| dispatch.programs.iter().all(|id| loader_of(id) == first))
            }
            Self::Nobody => return Cell::absent("loader", NOT_BPF),
        };
        let Some(loader) = loader else { return Cell::plain("loader", UNKNOWN) };
        let fields = vec![
            ("loader", json!(*loader.comm)),
            ("loader_pid", json!(loader.pid)),
            ("loader_inferred", json!(loader.inferred)),
        ];
        Cell::new(loader.to_string(), fields)
    }

    pub fn map(&self, recording: &Recording) -> Cell {
        let (id, stack) = match self {
            Self::Program { id, stack, .. } => (id, stack),
            Self::Dispatch(_) => return Cell::plain("map", "[dispatch]"),
            Self::Nobody => return Cell::absent("map", NOT_BPF),
        };
        if let Some(access) = programs::map_access(recording, stack) {
            let fields = vec![
                ("map", json!(*access.name)),
                ("map_type", json!(access.kind)),
                ("map_operation", json!(*access.operation)),
            ];
            return Cell::new(access.to_string(), fields);
        }
        let program = id.and_then(|id| recording.names.bpf.program(id));
        let text = match programs::innermost(recording, stack) {
            Some(0) => "[program code]",
            _ if program.is_some_and(|it| !it.code.is_empty()) => "[other helpers]",
            _ => UNKNOWN,
        };
        Cell::plain("map", text)
    }
}

fn dispatch_cell(dispatch: &Dispatch, absent: Option<&'static str>) -> Cell {
    let hooks = json!({"attachments": dispatch.attachments, "ids": dispatch.programs});
    let mut fields = vec![("dispatch", hooks)];
    fields.extend(absent.map(|field| (field, Value::Null)));
    Cell::plain_with("prog", &dispatch.name, fields)
}
