//! The user stack of a thread that is still waiting when the recording ends.
//!
//! BPF cannot read another task's memory before 5.18, so the recorder does.

use std::io;

use super::messages::register;

const MOST_FRAMES: usize = 127;
/// As in `offcpu_stacks.h`.
const WRAPPER_BYTES: usize = 512;

#[derive(Default)]
pub struct UserStack {
    /// Empty unless frame pointers were followed.
    pub frames: Vec<u8>,
    pub memory: Vec<u8>,
}

pub fn read(tid: u32, registers: &[u64; 33], limit: u32, follow: bool) -> io::Result<UserStack> {
    let mut memory = vec![0; limit as usize];
    let copied = read_memory(tid, registers[register::SP], &mut memory)?;
    memory.truncate(copied & !7);
    let follow = follow && !register::is_32_bit(registers);
    let frames = if follow { follow_frame_pointers(tid, registers, &memory) } else { Vec::new() };
    if frames.len() >= 3 {
        memory.truncate(WRAPPER_BYTES);
    }
    Ok(UserStack { frames: frames.into_iter().flat_map(u64::to_le_bytes).collect(), memory })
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
        } else if read_memory(tid, frame, record.as_flattened_mut()).ok() != Some(16) {
            break;
        }
        let [next, caller] = record.map(u64::from_le_bytes);
        // arm64 signs return addresses in their high bits.
        frames.push(if cfg!(target_arch = "aarch64") { caller & ((1 << 48) - 1) } else { caller });
        (frame, floor) = (next, frame + 16);
    }
    frames
}

/// Reads as far as the memory goes.
fn read_memory(tid: u32, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the kernel writes only within `into`, and checks the other process's address.
    let read = unsafe { libc::process_vm_readv(tid as i32, &local, 1, &remote, 1, 0) };
    usize::try_from(read).map_err(|_| io::Error::last_os_error())
}
