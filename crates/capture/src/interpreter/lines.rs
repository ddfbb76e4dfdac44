//! The line of each instruction of one function.

#[derive(Debug, Default, PartialEq)]
pub struct Lines {
    /// Where each run of instructions ends, in bytes, and its line.
    runs: Vec<(u32, u32)>,
}

impl Lines {
    /// Gives `line` to the next `len` bytes.
    pub fn extend(&mut self, len: u32, line: u32) {
        let end = self.runs.last().map_or(0, |last| last.0).saturating_add(len);
        match self.runs.last_mut() {
            Some(last) if last.1 == line => last.0 = end,
            _ if len > 0 => self.runs.push((end, line)),
            _ => {}
        }
    }

    pub fn at(&self, instruction: u32) -> Option<u32> {
        Some(self.runs.get(self.runs.partition_point(|run| run.0 <= instruction))?.1)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.runs[..])
    }
}
