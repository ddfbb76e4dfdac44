//! Lays out the functions and source lines that a test names.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// The bytes of machine code that each line has.
pub const LINE_LEN: u64 = 16;
pub const NOP: u8 = 0x90;

#[derive(Clone, Hash)]
pub struct Line {
    /// As a stack names it.
    frame: String,
    /// Each function and its line there, the innermost first. 0 is no line.
    pub calls: Vec<(String, u32)>,
    pub text: String,
}

#[derive(Clone, Hash)]
pub struct Function {
    pub name: String,
    pub offset: u64,
    lines: Vec<Line>,
}

impl Function {
    pub fn len(&self) -> u64 {
        LINE_LEN * self.lines.len() as u64
    }

    /// Each with its offset in the whole code.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &Line)> {
        (self.offset..).step_by(LINE_LEN as usize).zip(&self.lines)
    }
}

#[derive(Clone, Hash)]
pub struct Code(pub Vec<Function>);

impl Code {
    /// Each is `FUNCTION[:LINE] [in FUNCTION:LINE]... [| TEXT]`.
    pub fn new(lines: &[impl AsRef<str>]) -> Self {
        let mut functions: Vec<Function> = Vec::new();
        for line in lines.iter().map(|line| parse(line.as_ref())) {
            let name = line.calls.last().unwrap().0.clone();
            match functions.iter_mut().find(|function| function.name == name) {
                Some(function) => function.lines.push(line),
                None => functions.push(Function { name, offset: 0, lines: vec![line] }),
            }
        }
        let mut end = 0;
        for function in &mut functions {
            (function.offset, end) = (end, end + function.len());
        }
        Self(functions)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(Function::len).sum()
    }

    pub fn has_lines(&self) -> bool {
        self.0.iter().flat_map(Function::lines).any(|(_, line)| line.calls[0].1 != 0)
    }

    /// The address of each frame that a stack may name, if the code is at `start`. It is in the
    /// middle of its line, so that it serves as a return address too.
    pub fn frames(&self, owner: &str, start: u64) -> HashMap<String, u64> {
        let mut frames = HashMap::new();
        for function in &self.0 {
            let lines = function.lines().map(|(offset, line)| (offset, &line.frame));
            for (offset, frame) in lines.chain([(function.offset, &function.name)]) {
                let address = start + offset + LINE_LEN / 2;
                frames.extend([(frame.clone(), address), (format!("{owner}!{frame}"), address)]);
            }
        }
        frames
    }
}

fn parse(line: &str) -> Line {
    let (frame, text) = line.split_once(" | ").unwrap_or((line, line));
    let call = |call: &str| {
        let numbered = call.rsplit_once(':').and_then(|(name, at)| Some((name, at.parse().ok()?)));
        let (name, number) = numbered.unwrap_or((call, 0));
        (name.to_owned(), number)
    };
    Line { frame: frame.into(), calls: frame.split(" in ").map(call).collect(), text: text.into() }
}

/// A build id or a tag, which is the same in every run.
pub fn fingerprint(of: impl Hash) -> [u8; 8] {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(of).to_be_bytes()
}
