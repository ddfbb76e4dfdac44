//! `-F`: which columns a report has, and in which order. As in perf, they order its rows too.

use std::cmp::Ordering;

use analysis::table::{Entry, Key, Table};
use anyhow::{Result, bail};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Children,
    Overhead,
    Samples,
    Period,
    Key(Key),
}

#[derive(Default)]
pub struct Fields {
    pub list: Vec<Field>,
    /// They come after the usual shares.
    pub are_added: bool,
}

pub fn key_names() -> String {
    Key::all().map(Key::name).collect::<Vec<_>>().join(", ")
}

/// The key of this name, or of one that perf has for it.
pub fn key(word: &str) -> Option<Key> {
    let name = match word {
        "sym" => "symbol",
        "tgid" => "pid",
        name => name,
    };
    Key::all().find(|key| key.name() == name)
}

pub fn words(list: &str) -> impl Iterator<Item = &str> {
    list.trim_start_matches('+').split([',', ' ']).filter(|word| !word.is_empty())
}

impl Fields {
    pub fn parse(text: &str) -> Result<Self> {
        let mut fields = Self { list: Vec::new(), are_added: text.starts_with('+') };
        for word in words(text) {
            let field = match (word, key(word)) {
                (_, Some(key)) => Field::Key(key),
                ("overhead", _) => Field::Overhead,
                ("overhead_children", _) => Field::Children,
                ("sample" | "samples", _) => Field::Samples,
                ("period", _) => Field::Period,
                _ => bail!(
                    "-F has no field `{word}`; choose from overhead, overhead_children, sample, period, {}",
                    key_names()
                ),
            };
            if !fields.list.contains(&field) {
                fields.list.push(field);
            }
        }
        if fields.list.is_empty() {
            bail!("-F needs a field, such as overhead,sample,symbol");
        }
        Ok(fields)
    }

    /// Whether they take the place of the usual columns of figures.
    pub fn replace_figures(&self) -> bool {
        !self.list.is_empty() && !self.are_added
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.list
            .iter()
            .filter_map(|field| if let Field::Key(key) = field { Some(*key) } else { None })
    }

    /// Figures go down, and names up. `keys` are those of the table.
    pub fn order(&self, table: &mut Table, keys: &[Key]) {
        let compare = |a: &Entry, b: &Entry, field: &Field| match field {
            Field::Children => b.whole.period.cmp(&a.whole.period),
            Field::Overhead | Field::Period => b.own.period.cmp(&a.own.period),
            Field::Samples => b.own.samples.cmp(&a.own.samples),
            Field::Key(key) => keys.iter().position(|it| it == key).map_or(Ordering::Equal, |at| {
                let (a, b) = (a.cells[at].text(), b.cells[at].text());
                if *key == Key::Time { (a.len(), a).cmp(&(b.len(), b)) } else { a.cmp(&b) }
            }),
        };
        if self.replace_figures() {
            let first =
                |a: &_, b: &_| self.list.iter().map(|it| compare(a, b, it)).find(|it| it.is_ne());
            table.entries.sort_by(|a, b| first(a, b).unwrap_or(Ordering::Equal));
        }
    }
}
