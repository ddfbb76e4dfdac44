//! Sorts a function's instructions under the source lines that they came from.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use symbols::SourceFrame;
use symbols::disassemble::{self, Flow};

use super::{Instruction, Line, ListedFunction};
use crate::Cost;
use crate::counts::Counted;

type Key = (Option<Arc<str>>, Option<u32>, Option<Arc<str>>, Option<Arc<str>>);

/// Where in a function a cost is.
#[derive(Debug, Clone, Copy)]
pub enum Position {
    /// See [`Instruction::index`].
    Index(usize),
    /// Any byte of an instruction, from the start of the function.
    Offset(u64),
}

#[derive(Default)]
pub struct Lines {
    /// Each with the line number that it is sorted by.
    lines: Vec<(u32, Line)>,
    index: FxHashMap<Key, usize>,
    /// In their order: where `lines` has each instruction.
    instructions: Vec<(usize, usize)>,
    own_file: Option<Arc<str>>,
    last_real_lines: FxHashMap<Option<Arc<str>>, u32>,
}

impl Lines {
    /// Adds the function's next instruction. One with an offset gets its index here.
    pub fn add(&mut self, frames: &[SourceFrame], instruction: Instruction) {
        let line = self.line(frames);
        let index = instruction.offset.map_or(instruction.index, |_| self.instructions.len());
        let instructions = &mut self.lines[line].1.instructions;
        self.instructions.push((line, instructions.len()));
        instructions.push(Instruction { index, ..instruction });
    }

    /// Adds one copy's counts to the instruction that was added last, and to its line.
    pub(super) fn count_last(&mut self, counted: Counted) {
        let Some(&(line, index)) = self.instructions.last() else { return };
        let add =
            |sum: &mut Option<u64>, more: u64| *sum = Some(more.saturating_add(sum.unwrap_or(0)));
        let line = &mut self.lines[line].1;
        if line.line > Some(0) {
            add(&mut line.hits, counted.line_hits);
        }
        let instruction = &mut line.instructions[index];
        add(&mut instruction.hits, counted.executed);
        if let Some(branch) = counted.branch {
            *instruction.branch.get_or_insert_default() += branch;
        }
    }

    /// Charges an instruction and its line, if there is one at that position.
    pub fn charge(&mut self, at: Position, cost: Cost) -> Option<&mut Instruction> {
        let index = match at {
            Position::Index(wanted) => {
                let index =
                    |&(line, at): &(usize, usize)| self.lines[line].1.instructions[at].index;
                self.instructions.binary_search_by_key(&wanted, index).ok()?
            }
            Position::Offset(offset) => {
                let is_before = |&(line, index): &(usize, usize)| {
                    let it = &self.lines[line].1.instructions[index];
                    it.offset.is_none_or(|start| start + u64::from(it.len) <= offset)
                };
                self.instructions.partition_point(is_before)
            }
        };
        let &(line, index) = self.instructions.get(index)?;
        let line = &mut self.lines[line].1;
        line.cost += cost;
        line.instructions[index].cost += cost;
        Some(&mut line.instructions[index])
    }

    /// Charges a line, but none of its instructions.
    pub fn charge_line(&mut self, frames: &[SourceFrame], cost: Cost) -> &mut Line {
        let line = self.line(frames);
        self.lines[line].1.cost += cost;
        &mut self.lines[line].1
    }

    fn line(&mut self, frames: &[SourceFrame]) -> usize {
        let SourceFrame { function, file, line, text } =
            frames.first().cloned().unwrap_or_default();
        let inlined = function.filter(|_| frames.len() > 1);
        if self.own_file.is_none() {
            self.own_file = frames.last().and_then(|outermost| outermost.file.clone());
        }
        // What the compiler made up goes after the line of its file that came last.
        let position = self.last_real_lines.entry(file.clone()).or_default();
        *position = line.filter(|&line| line > 0).unwrap_or(*position);
        let position = *position;
        let key = (file.clone(), line, text.clone(), inlined.clone());
        *self.index.entry(key).or_insert_with(|| {
            self.lines.push((position, Line { file, line, text, inlined, ..Line::default() }));
            self.lines.len() - 1
        })
    }

    pub fn finish(mut self, name: Arc<str>) -> ListedFunction {
        self.lines.sort_by_key(|(position, line)| {
            (line.file != self.own_file, line.file.clone(), *position, line.line == Some(0))
        });
        let lines: Vec<Line> = self.lines.into_iter().map(|(_, line)| line).collect();
        ListedFunction { name, cost: lines.iter().map(|line| line.cost).sum(), lines }
    }
}

/// Gives an instruction of the function at `code` the name of its target.
pub(super) fn describe(
    decoded: &disassemble::Instruction,
    code: &Range<u64>,
    name_of: impl FnOnce(u64) -> Option<Arc<str>>,
) -> Instruction {
    let (mut callee, mut jump) = (None, None);
    let target = match decoded.flow {
        Flow::Jump(target) if code.contains(&target) => {
            jump = Some(target - code.start);
            format!("+{:#x}", target - code.start)
        }
        Flow::Call(target) | Flow::Jump(target) => {
            callee = name_of(target);
            callee.as_ref().map_or_else(|| format!("{target:#x}"), |name| name.to_string())
        }
        Flow::Other => String::new(),
    };
    let text = match (target.is_empty(), decoded.text.starts_with("blr ")) {
        (true, _) => decoded.text.clone(),
        (false, true) => format!("{} <{target}>", decoded.text),
        (false, false) => format!("{:<6} {target}", decoded.text),
    };
    let offset = Some(decoded.address.wrapping_sub(code.start));
    Instruction { offset, len: decoded.len, text, callee, jump, ..Instruction::default() }
}
