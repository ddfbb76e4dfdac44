//! The user stack of a thread that is still waiting when the recording ends.
//!
//! BPF cannot read another task's memory before 5.18, so the recorder does.

use std::io;

use super::messages::{OpenWaitStack, register};
use super::programs::stack_limit;
use crate::interpreter::Interpreters;
use crate::source::{CallGraph, UserStack};
use crate::sys::memory;

const MOST_FRAMES: usize = 127;
/// As in `offcpu_stacks.h`.
const WRAPPER_BYTES: usize = 512;
/// As in `user_stack_kernel.h`.
const LARGEST_STACK: u64 = 1 << 20;
/// Where the top is not known, as for a goroutine or a fiber, the copy ends here or with its mapping.
const BLIND_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct UserSide {
    /// Empty unless frame pointers were followed.
    pub frames: Vec<u8>,
    /// What a sample holds of the stack, unless the recorder unwinds.
    pub top: Vec<u8>,
    /// If it does, the memory by address.
    pieces: Vec<(u64, Vec<u8>)>,
    interpreted: Option<Vec<u8>>,
}

impl UserSide {
    pub fn whole(&self) -> UserStack {
        let mut stack = UserStack::default();
        self.pieces.iter().for_each(|(address, bytes)| stack.add_memory(*address, bytes));
        self.interpreted.iter().for_each(|steps| stack.add_interpreted(steps));
        // Even with no memory, this says that no piece was lost to overload.
        stack.add_memory(0, &[]);
        stack
    }
}

pub fn read(
    (pid, tid): (u32, u32),
    stack: &OpenWaitStack,
    call_graph: CallGraph,
    interpreters: Option<&mut Interpreters>,
) -> io::Result<UserSide> {
    let (registers, mut side) = (&stack.registers, UserSide::default());
    let sp = registers[register::SP];
    match call_graph {
        CallGraph::Whole => side.pieces = read_whole(tid, stack)?,
        _ => side.top = read_range(tid, sp, stack_limit(call_graph).into())?,
    }
    side.interpreted =
        interpreters.and_then(|it| it.read_waiting((pid, tid), stack.thread_data, registers));
    if !matches!(call_graph, CallGraph::Dwarf { .. }) && !register::is_32_bit(registers) {
        let copied = side.pieces.first().map_or(&side.top, |(_, bytes)| bytes);
        let frames = follow_frame_pointers(tid, registers, copied);
        if frames.len() >= 3 {
            side.top.truncate(WRAPPER_BYTES);
        }
        side.frames = frames.into_iter().flat_map(u64::to_le_bytes).collect();
    }
    Ok(side)
}

/// The stack in use. If that is the one for signals, the stack that was interrupted follows.
fn read_whole(tid: u32, stack: &OpenWaitStack) -> io::Result<Vec<(u64, Vec<u8>)>> {
    let read_to_top = |sp: u64| {
        // C libraries put a thread's own data above its stack.
        let lengths = [stack.start_stack + 16, stack.thread_data].map(|top| top.wrapping_sub(sp));
        let len = lengths.into_iter().find(|&len| len <= LARGEST_STACK);
        Ok::<_, io::Error>((sp, read_range(tid, sp, len.unwrap_or(BLIND_BYTES))?))
    };
    let (sp, base, size) =
        (stack.registers[register::SP], stack.signal_stack, stack.signal_stack_size);
    let Some(len @ 1..=LARGEST_STACK) = size.checked_sub(sp.wrapping_sub(base)) else {
        return Ok(vec![read_to_top(sp)?]);
    };
    let handler = read_range(tid, sp, len)?;
    // The signal's frame names the stack that it is on.
    let words: Vec<u64> = handler.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let frame = words.windows(register::SIGNAL_SP + 1).rfind(|it| (it[0], it[2]) == (base, size));
    let interrupted = frame.and_then(|frame| read_to_top(frame[register::SIGNAL_SP]).ok());
    Ok([(sp, handler)].into_iter().chain(interrupted).collect())
}

fn read_range(tid: u32, address: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut memory = vec![0; len as usize];
    let copied = memory::read_from(tid, address, &mut memory)?;
    memory.truncate(copied & !7);
    Ok(memory)
}

fn follow_frame_pointers(tid: u32, registers: &[u64; 33], top: &[u8]) -> Vec<u64> {
    let sp = registers[register::SP];
    let mut frames = vec![registers[register::IP]];
    let (mut frame, mut floor) = (registers[register::FP], sp);
    while frame >= floor && frame.is_multiple_of(8) && frames.len() < MOST_FRAMES {
        let mut record = [[0; 8]; 2];
        let copied = top.get((frame - sp) as usize..).and_then(|rest| rest.get(..16));
        if let Some(copied) = copied {
            record.as_flattened_mut().copy_from_slice(copied);
        } else if memory::read_from(tid, frame, record.as_flattened_mut()).ok() != Some(16) {
            break;
        }
        let [next, caller] = record.map(u64::from_le_bytes);
        // arm64 signs return addresses in their high bits.
        frames.push(if cfg!(target_arch = "aarch64") { caller & ((1 << 48) - 1) } else { caller });
        (frame, floor) = (next, frame + 16);
    }
    frames
}
