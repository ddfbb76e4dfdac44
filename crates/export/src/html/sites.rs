//! What the page's tables rank a row under: its line, its map, and its wait.

use std::sync::Arc;

use analysis::function::Function;
use analysis::programs::{self, MapAccess};
use analysis::text::printable;
use analysis::tree::Category;
use analysis::{LocationId, Numbering, Row, Selected, slot, waits};
use serde_json::{Value, json};

/// Indexes into the lists of [`Sites`].
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Site {
    line: Option<u32>,
    /// The line of a BPF program that called the helper which the row is in.
    caller: Option<u32>,
    map: Option<u32>,
    wait: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Line {
    file: Arc<str>,
    number: u32,
    function: Function,
    /// What is listed with it.
    subject: Function,
}

#[derive(Default)]
pub struct Sites {
    all: Numbering<Site>,
    lines: Numbering<Line>,
    maps: Numbering<MapAccess>,
    /// The site, the reason and the waker.
    waits: Numbering<(String, &'static str, String)>,
    /// By location.
    known_lines: Vec<Option<Option<u32>>>,
}

impl Sites {
    pub fn of(&mut self, selected: &Selected, row: &Row) -> u32 {
        let Selected { recording, profile, .. } = *selected;
        let stack = profile.stack(row.stack);
        let mut site = Site { line: self.line(selected, stack[0]), ..Site::default() };
        if let Some(depth) = programs::innermost(recording, stack) {
            site.caller = (depth > 0).then(|| self.line(selected, stack[depth])).flatten();
            site.map = programs::map_access(recording, stack).map(|it| self.maps.index_of(&it));
        }
        if Category::of_wait(recording, row.event).is_some() {
            site.wait = Some(self.waits.index_of(&(
                waits::site(recording, profile, row),
                waits::reason(recording, profile, row),
                waits::waker(recording, profile, row),
            )));
        }
        self.all.index_of(&site)
    }

    fn line(
        &mut self,
        &Selected { recording, policy, .. }: &Selected,
        at: LocationId,
    ) -> Option<u32> {
        *slot(&mut self.known_lines, at.index()).get_or_insert_with(|| {
            let innermost = &recording.frames(at)[0];
            let (file, number) = (innermost.file.clone()?, innermost.line?);
            let function = Function::of(recording, at, &policy.charged(recording, at, false));
            let subject = Function::real(recording, at).whole();
            Some(self.lines.index_of(&Line { file, number, function, subject }))
        })
    }

    /// `subjects` numbers the listings.
    pub fn describe(&self, subjects: &mut Numbering<Function>) -> Value {
        let mut files = Numbering::<Arc<str>>::default();
        let lines = self.lines.values.iter().map(|Line { file, number, function, subject }| {
            json!({
                "file": files.index_of(file),
                "number": number,
                "name": printable(&function.label()),
                "kind": kind(function.kind.into()),
                "listing": subjects.index_of(subject),
            })
        });
        let lines = Value::from_iter(lines);
        let maps = self.maps.values.iter().map(|it| {
            json!({"name": printable(&it.name), "kind": it.kind, "operation": printable(&it.operation)})
        });
        let waits = self.waits.values.iter().map(|(site, reason, waker)| {
            json!({"site": printable(site), "reason": reason, "waker": printable(waker)})
        });
        let all = self.all.values.iter().map(|it| json!([it.line, it.caller, it.map, it.wait]));
        json!({
            "all": Value::from_iter(all),
            "lines": lines,
            "files": Value::from_iter(files.values.iter().map(|it| printable(it))),
            "maps": Value::from_iter(maps),
            "waits": Value::from_iter(waits),
        })
    }
}

/// The name of its colour.
pub fn kind(category: Category) -> String {
    category.name().to_lowercase()
}
