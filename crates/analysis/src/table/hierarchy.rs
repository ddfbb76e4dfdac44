//! `--hierarchy`: a table's entries nested by its keys, the first key outermost.

use std::cmp::Reverse;

use super::entries::{Entry, Table};
use crate::Numbering;

impl Table {
    /// Each entry then has one cell more than the one that it is under, and follows it. Those under
    /// `percent_limit` go. The table must have been made without children and without a limit.
    pub fn nest(&mut self, percent_limit: f64) {
        let (entries, mut nested) = (std::mem::take(&mut self.entries), Vec::new());
        self.add_level(entries, 0, percent_limit, &mut nested);
        self.entries = nested;
    }

    fn add_level(&self, entries: Vec<Entry>, depth: usize, limit: f64, nested: &mut Vec<Entry>) {
        if entries.first().is_none_or(|entry| entry.cells.len() == depth + 1) {
            return nested.extend(entries.into_iter().filter(|it| self.percent(it.own) >= limit));
        }
        let (mut cells, mut groups) = (Numbering::default(), Vec::<(Entry, Vec<Entry>)>::new());
        for entry in entries {
            let group = cells.index_of(&entry.cells[depth]) as usize;
            if group == groups.len() {
                let head = Entry { cells: entry.cells[..=depth].to_vec(), ..Entry::default() };
                groups.push((head, Vec::new()));
            }
            let (head, members) = &mut groups[group];
            head.own += entry.own;
            head.whole += entry.whole;
            members.push(entry);
        }
        groups.sort_by_key(|(head, _)| Reverse((head.own.period, head.own.samples)));
        for (head, members) in groups.into_iter().filter(|it| self.percent(it.0.own) >= limit) {
            nested.push(head);
            self.add_level(members, depth + 1, limit, nested);
        }
    }
}
