//! Lists an interpreted function: lines with their text, and no instructions.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::parts::{Line, ListedFunction, Listing, Sites};
use super::source;
use crate::{Cost, Notice, NoticeCode, Recording, text};

pub(super) fn fill(
    listing: &mut Listing,
    recording: &Recording,
    sites: &Sites,
    (file, first_line): (&Arc<str>, u32),
) {
    let mut costs = BTreeMap::<Option<u32>, Cost>::new();
    for (&at, &cost) in sites {
        *costs.entry(recording.location(at).in_source().and_then(|it| it.1)).or_default() += cost;
    }
    let name = listing.subject.label();
    let source = source::read(Path::new(&**file)).unwrap_or_default();
    let source = text::from_bytes(&source);
    let mut texts: Vec<_> = source.lines().collect();
    if !texts.get(first_line.saturating_sub(1) as usize..).is_some_and(|it| defines(it, &name)) {
        texts.clear();
        let text = format!(
            "{file} cannot be read, or no longer has {name} at line {first_line}, so its lines \
             have no text"
        );
        listing.notices.push(Notice::note(NoticeCode::SourceMissing, text));
    } else if let Some(recorded) = recording.about.written
        && std::fs::metadata(&**file).and_then(|it| it.modified()).is_ok_and(|it| it > recorded)
    {
        let text = format!("{file} is newer than the recording, so its text may not be what ran");
        listing.notices.push(Notice::note(NoticeCode::SourceNewer, text));
    }

    // The lines between those with samples are shown too. A module's would be the whole file.
    let last = costs.keys().last().copied().flatten().unwrap_or(0).min(texts.len() as u32);
    for line in (first_line..last).filter(|_| *name != *"<module>") {
        costs.entry(Some(line)).or_default();
    }
    let line = |(line, cost): (Option<u32>, Cost)| Line {
        file: line.map(|_| file.clone()),
        line,
        text: line.and_then(|it| Some(texts.get(it.checked_sub(1)? as usize)?.trim_end().into())),
        cost,
        ..Line::default()
    };
    let lines = costs.into_iter().map(line).collect();
    listing.functions.push(ListedFunction { name, cost: listing.cost, lines });
}

/// Whether `lines` start with the code that has this qualified name, as far as they can tell.
fn defines(lines: &[&str], name: &str) -> bool {
    let has_word = |line: &str, word: &str| {
        line.split(|it: char| !it.is_alphanumeric() && it != '_').any(|it| it == word)
    };
    let is_head = |line: &&&str| has_word(line, "def") || has_word(line, "class");
    match (lines.first(), name.rsplit('.').next().unwrap_or(name)) {
        (None, _) => false,
        (Some(first), "<lambda>") => has_word(first, "lambda"),
        (Some(_), name) if name.starts_with('<') => true,
        (Some(first), name) if first.trim_start().starts_with('@') => {
            lines.iter().find(is_head).is_some_and(|head| has_word(head, name))
        }
        (Some(first), name) => is_head(&first) && has_word(first, name),
    }
}
