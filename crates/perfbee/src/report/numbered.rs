//! Distinct lists of cells, all of one length, numbered in the order that they were first seen.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::cell::Cell;

#[derive(Default)]
pub struct Numbered {
    /// Those of every list, one list after another.
    cells: Vec<Cell>,
    width: usize,
    /// With its hash beside each number, the table grows without reading a cell.
    numbers: HashTable<(u32, u32)>,
}

impl Numbered {
    pub fn number(&mut self, cells: impl Iterator<Item = Cell>) -> u32 {
        let start = self.cells.len();
        self.cells.extend(cells);
        self.width = self.cells.len() - start;
        let hash = FxBuildHasher.hash_one(&self.cells[start..]) as u32;
        let widened = |hash| u64::from(hash) << 32 | u64::from(hash);
        let is_same =
            |known: &(u32, u32)| known.0 == hash && *self.get(known.1) == self.cells[start..];
        if let Some(&(_, number)) = self.numbers.find(widened(hash), is_same) {
            self.cells.truncate(start);
            return number;
        }
        let number = self.numbers.len() as u32;
        self.numbers.insert_unique(widened(hash), (hash, number), |known| widened(known.0));
        number
    }

    pub fn get(&self, number: u32) -> &[Cell] {
        &self.cells[number as usize * self.width..][..self.width]
    }

    /// The cell at this index of each list. Number nothing after changing one.
    pub fn column(&mut self, index: usize) -> impl Iterator<Item = &mut Cell> {
        self.cells.iter_mut().skip(index).step_by(self.width.max(1))
    }
}
