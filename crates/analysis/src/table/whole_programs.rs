//! What a table of BPF programs tells of each program as a whole.

use rustc_hash::FxHashMap;

use super::cell::Cell;
use super::entries::{Entry, Table};
use super::keys::{Key, Source};
use super::program_cells::Owner;
use crate::programs::{self, Grouping};
use crate::{Notice, NoticeCode, Profile, Recording};

/// If each entry is a whole program, gives it that program's facts, and adds the programs that may
/// have run unseen. Returns what must be said about the keys.
pub fn add_whole_programs(
    table: &mut Table,
    keys: &[Key],
    recording: &Recording,
    profile: &Profile,
) -> Vec<Notice> {
    if !keys.iter().any(|key| key.is_of_program()) {
        return Vec::new();
    }
    let events = &table.selection.events;
    let mut notices = Vec::from_iter(programs::helpers_uncounted(recording, events));
    if recording.about.session.is_none()
        && keys.iter().any(|key| matches!(key, Key::Map | Key::Attach))
    {
        let text = "perf does not record which maps a BPF program uses, or where it is attached; \
                    `perfbee record` does";
        notices.push(Notice::note(NoticeCode::BpfPerfRecording, text));
    }
    let splits_none = keys.iter().all(|&key| key.is_of_program() && key != Key::Map);
    let grouping = match keys {
        [Key::Prog] => Grouping::ByName,
        _ if splits_none && keys.contains(&Key::ProgId) => Grouping::ById,
        _ => return notices,
    };
    let summaries = programs::summarize(recording, profile, events, grouping);
    notices.extend(programs::disagreement(&summaries));
    let rows: FxHashMap<_, _> = table.entries.iter().map(|it| it.cells.clone()).zip(0..).collect();
    for summary in summaries {
        let (name, id) = (summary.name.clone(), summary.ids.first().copied());
        let owner = Owner::Program { name, id, stack: &[] };
        let cell = |key: &Key| match key.source() {
            Source::Program(cell) => Some(cell(&owner, recording)),
            _ => None,
        };
        let cells: Vec<Cell> = keys.iter().filter_map(cell).collect();
        if let Some(&row) = rows.get(&cells) {
            table.entries[row].program = Some(Box::new(summary));
        } else if summary.not_sampled.is_some() {
            let program = Some(Box::new(summary));
            table.entries.push(Entry { cells, program, ..Entry::default() });
        }
    }
    notices
}
