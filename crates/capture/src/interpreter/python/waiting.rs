//! Walks the frames of a thread that is off the CPU, as `bpf/interpreter/python` does for one that
//! is on it. Its frames keep their code alive meanwhile.

use super::super::messages::{
    Attached, LONGEST_LINE_TABLE, LONGEST_NAME, MOST_STEPS, PythonLayout, RawCode, Waiting,
    WaitingStep, decode,
};
use crate::sys::memory;

const MOST_THREADS: usize = 4096;
const THREAD_BLOCK_BYTES: u64 = 4096;
const GIL_BYTES: u64 = 208;
const OBJECT_TYPE: u16 = 8;
const OBJECT_SIZE: u16 = 16;
const TYPE_BASIC_SIZE: u16 = 32;
const BYTES_DATA: u16 = 32;
const STRING_STATE: u16 = 32;
const STRING_COMPACT: u64 = 1 << 5;
const STRING_ASCII: u64 = 1 << 6;
const REFERENCE_TAGS: u64 = 3;
const OWNED_BY_GENERATOR: u8 = 1;

struct Reader<'a> {
    tid: u32,
    at: &'a PythonLayout,
}

pub fn walk(attached: &Attached, thread: &Waiting) -> (Vec<WaitingStep>, bool) {
    let (at, mut steps) = (&attached.python, Vec::new());
    let reader = Reader { tid: thread.tid, at };
    let interpreters = reader.list(attached.state, at.runtime_interpreters, at.interpreter_next);
    let interpreters: Vec<_> = interpreters.collect();
    let running = interpreters.iter().find_map(|&interpreter| {
        let mut states = reader.list(interpreter, at.interpreter_threads, at.thread_next);
        Some((interpreter, states.find_map(|it| reader.top_frame(it, thread.thread_pointer))?))
    });
    if let Some((_, (frame, cframe))) = running
        && reader.add_frames(frame, cframe, &mut steps).is_none()
    {
        steps.push(WaitingStep::Cut);
    }
    let interpreter = running.map(|it| it.0).or(interpreters.last().copied());
    let gil = match at.interpreter_gil {
        0 => Some(attached.state.wrapping_add(at.runtime_gil.into())),
        offset => interpreter.and_then(|it| reader.word(it, offset)),
    };
    let is_at_gil = gil.is_some_and(|gil| thread.futex.wrapping_sub(gil) < GIL_BYTES);
    (steps, is_at_gil && thread.futex != 0)
}

impl Reader<'_> {
    fn bytes(&self, object: u64, offset: u16, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        let read = memory::read_from(self.tid, object.wrapping_add(offset.into()), &mut bytes);
        (read.ok()? == len).then_some(bytes)
    }

    fn word(&self, object: u64, offset: u16) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes(object, offset, 8)?.first_chunk()?))
    }

    fn int(&self, object: u64, offset: u16) -> Option<i32> {
        self.word(object, offset).map(|word| word as i32)
    }

    fn list(&self, owner: u64, head: u16, next: u16) -> impl Iterator<Item = u64> {
        let all = std::iter::successors(self.word(owner, head), move |&it| self.word(it, next));
        all.take_while(|&it| it != 0).take(MOST_THREADS)
    }

    /// The innermost frame and its cframe, if `state` is the thread's and runs something.
    fn top_frame(&self, state: u64, thread_pointer: u64) -> Option<(u64, Option<u64>)> {
        let at = self.at;
        let distance = thread_pointer.wrapping_sub(self.word(state, at.thread_id)?);
        (distance < THREAD_BLOCK_BYTES).then_some(())?;
        if at.thread_cframe != 0 {
            let cframe = self.word(state, at.thread_cframe)?;
            return Some((self.word(cframe, at.cframe_frame).filter(|&it| it != 0)?, Some(cframe)));
        }
        let frame = self.word(state, at.thread_frame)?;
        (self.word(frame, at.frame_previous)? != 0 || at.frame_owner == 0).then_some((frame, None))
    }

    /// `None` if it could not get to the end.
    fn add_frames(
        &self,
        mut frame: u64,
        mut cframe: Option<u64>,
        steps: &mut Vec<WaitingStep>,
    ) -> Option<()> {
        let at = self.at;
        for _ in 0..MOST_STEPS {
            if frame == 0 {
                return Some(());
            }
            let owner = self.word(frame, at.frame_owner)? as u8;
            let is_loop = at.frame_owner != 0 && u16::from(owner) > at.last_python_owner;
            let delegates = self.is_delegating(frame)?;
            if !is_loop {
                self.add_frame(frame, delegates, steps)?;
            }
            // Python 3.9 does not link a delegating frame to its caller.
            let previous =
                self.word(frame, at.frame_previous).filter(|&it| it != 0 || !delegates)?;
            if let Some(own) = cframe {
                let outer = self.word(own, at.cframe_previous)?;
                if previous == self.word(outer, at.cframe_frame).unwrap_or(0) {
                    steps.push(WaitingStep::Anchor(own));
                    cframe = Some(outer);
                }
            } else if is_loop {
                steps.push(WaitingStep::Anchor(frame));
            }
            frame = previous;
        }
        None
    }

    fn is_delegating(&self, frame: u64) -> Option<bool> {
        let (at, generator) = (self.at, self.word(frame, self.at.frame_generator)?);
        Some(match at.minor {
            ..=10 => generator != 0 && self.word(generator, at.generator_link)? == 0,
            _ => {
                generator as u8 == OWNED_BY_GENERATOR
                    && self.word(frame.wrapping_sub(at.generator_link.into()), 0)? == 0
            }
        })
    }

    fn add_frame(&self, frame: u64, delegates: bool, steps: &mut Vec<WaitingStep>) -> Option<()> {
        let at = self.at;
        let code = self.word(frame, at.frame_code)? & !REFERENCE_TAGS;
        let size = self.word(self.word(code, OBJECT_TYPE)?, TYPE_BASIC_SIZE)?;
        (size == at.code_size.into()).then_some(())?;
        let instruction = self.word(frame, at.frame_instruction)?;
        let instruction = match at.minor {
            ..=9 => instruction as i32,
            10 => (instruction as i32).wrapping_mul(2),
            _ if self.int(code, at.code_first_traceable)? >= self.int(code, OBJECT_SIZE)? => {
                return Some(());
            }
            _ => instruction.wrapping_sub(code).wrapping_sub(size) as i32,
        };
        steps.push(WaitingStep::Frame { code: self.code(code), instruction, delegates });
        Some(())
    }

    fn code(&self, code: u64) -> Option<RawCode> {
        let table = self.word(code, self.at.code_lines)?;
        let len = self.word(table, OBJECT_SIZE).filter(|&len| len <= LONGEST_LINE_TABLE as u64);
        Some(RawCode {
            name: self.string(self.word(code, self.at.code_name)?)?,
            file: self.string(self.word(code, self.at.code_file)?)?,
            first_line: self.int(code, self.at.code_first_line)?.max(0).cast_unsigned(),
            line_table: len.and_then(|len| self.bytes(table, BYTES_DATA, len as usize)),
        })
    }

    fn string(&self, string: u64) -> Option<String> {
        let state = self.word(string, STRING_STATE).filter(|state| state & STRING_COMPACT != 0)?;
        let width = (state >> 2 & 7) as usize;
        let len = (self.word(string, OBJECT_SIZE)? as usize).saturating_mul(width);
        let data =
            if state & STRING_ASCII == 0 { self.at.compact_size } else { self.at.ascii_size };
        Some(decode(&self.bytes(string, data, len.min(LONGEST_NAME))?, width))
    }
}
