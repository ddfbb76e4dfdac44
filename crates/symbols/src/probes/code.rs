//! A binary's functions as instructions, and where each instruction may lead.

use std::ops::Range;

use unwind::Architecture;

use crate::disassemble::{Flow, Instruction, disassemble};
use crate::dso::Dso;
use crate::symbol_table::SymbolTable;

pub struct Code<'a> {
    pub dso: &'a Dso,
    pub symbols: &'a SymbolTable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Return,
    Jump(u64),
    ComputedJump,
    Call(u64),
    /// The kernel cannot probe it, or what follows it cannot be found.
    Unreadable,
    Other,
}

pub fn step(instruction: &Instruction) -> Step {
    let has = |words: &[&str]| instruction.text.split_whitespace().any(|it| words.contains(&it));
    match instruction.flow {
        Flow::Jump(target) => Step::Jump(target),
        Flow::Call(target) => Step::Call(target),
        _ if has(&["ret", "retq"]) => Step::Return,
        // Only the jump of a switch statement goes untracked.
        _ if has(&["jmp", "jmpq", "br"]) && !has(&["notrack"]) => Step::ComputedJump,
        _ if has(&[".byte", "retaa", "retab"]) => Step::Unreadable,
        _ => Step::Other,
    }
}

impl Code<'_> {
    pub fn architecture(&self) -> Architecture {
        self.dso.elf.architecture().unwrap_or(Architecture::X86_64)
    }

    pub fn instructions(&self, code: &Range<u64>) -> Vec<Instruction> {
        let bytes = self.dso.code(code.start, code.end - code.start).unwrap_or_default();
        disassemble(self.architecture(), code.start, &bytes)
    }

    pub fn offsets(&self, addresses: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let mut offsets: Vec<_> =
            addresses.into_iter().filter_map(|address| self.dso.elf.offset_of(address)).collect();
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    }

    pub fn has_go(&self) -> bool {
        self.dso.tables().is_some_and(|tables| tables.go().is_some())
    }

    pub fn is_go(&self, address: u64) -> bool {
        self.dso.tables().and_then(|tables| tables.go()?.function(address)).is_some()
    }

    /// The bounds of the function, or of the part that the compiler has set apart, at `address`.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let tables = self.dso.tables().filter(|_| !self.dso.elf.in_plt(address))?;
        (tables.go().and_then(|go| Some(go.function(address)?.code)))
            .or_else(|| tables.eh_frame()?.function(address))
            .or_else(|| self.symbols.find(address, true).map(|it| it.start..it.start + it.len))
    }

    /// Whether the stack may be as it was at entry, so that a jump from here may be a tail call.
    pub fn may_be_frameless(&self, address: u64) -> bool {
        let place = self.dso.tables().zip(self.dso.elf.offset_of(address));
        match place.map(|(tables, offset)| tables.code_at(offset, false)) {
            Some(unwind::Code::InBinary(rule)) => !rule.has_frame(self.architecture()),
            _ => true,
        }
    }

    /// The first instruction of a function that takes a probe well. Those before it leave the stack
    /// pointer alone.
    pub fn entry(&self, function: &Range<u64>) -> u64 {
        // The kernel refuses these prefixes, or some instructions that have them. It emulates the
        // push that follows an `endbr64`, which saves a trap.
        let is_passed = |it: &Instruction| {
            let first = self.dso.code(it.address, 1).unwrap_or_default();
            self.architecture() == Architecture::X86_64
                && step(it) == Step::Other
                && (it.text == "endbr64" || matches!(first[..], [0xf0 | 0x2e | 0x62 | 0xc4 | 0xc5]))
        };
        let mut instructions = self.instructions(function).into_iter();
        instructions.find(|it| !is_passed(it)).map_or(function.start, |it| it.address)
    }

    /// The addresses to which the direct calls of `target` return. `None` if there are over `most`.
    pub fn return_sites(&self, target: u64, most: usize) -> Option<Vec<u64>> {
        let mut sites = Vec::new();
        for segment in self.dso.elf.loads().filter(|segment| segment.executable) {
            let bytes = self.dso.elf.loaded_at(segment.address).unwrap_or_default();
            for address in self.seeming_calls(&bytes, segment.address, target) {
                // A probe in the middle of an instruction would break the program.
                let all = self.function_at(address).map(|it| self.instructions(&it));
                let call = all.iter().flatten().find(|it| it.address == address);
                let call = call.filter(|it| it.flow == Flow::Call(target));
                sites.extend(call.map(|it| address + u64::from(it.len)));
                (sites.len() <= most).then_some(())?;
            }
        }
        Some(sites)
    }

    fn seeming_calls(&self, bytes: &[u8], start: u64, target: u64) -> Vec<u64> {
        let mut found = Vec::new();
        if self.architecture() == Architecture::Arm64 {
            for (word, address) in bytes.as_chunks().0.iter().zip((start..).step_by(4)) {
                let distance = (target.wrapping_sub(address) >> 2) as u32 & 0x03ff_ffff;
                found.extend(
                    (u32::from_le_bytes(*word) == 0x9400_0000 | distance).then_some(address),
                );
            }
            return found;
        }
        for (window, address) in bytes.windows(5).zip(start..).filter(|(it, _)| it[0] == 0xe8) {
            let distance = target.wrapping_sub(address + 5) as u32;
            found.extend((window[1..] == distance.to_le_bytes()).then_some(address));
        }
        found
    }
}
