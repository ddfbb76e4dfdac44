//! What the descriptors of processes tell: who holds a program, and which perf events run one.

use std::fs;

use libbpf_rs::libbpf_sys as raw;
use rustc_hash::FxHashMap;

use super::Found;
use crate::sys::bpf::text;
use crate::sys::procfs;

/// Returns a holder for each program that has one.
pub fn scan(pids: &[u32], found: &mut Found) -> FxHashMap<u32, u32> {
    let mut holders = FxHashMap::default();
    for &pid in pids {
        for fd in procfs::descriptors_of(pid).unwrap_or_default() {
            let Ok(file) = fs::read_link(format!("/proc/{pid}/fd/{fd}")) else { continue };
            let program = match file.to_str().and_then(|name| name.strip_prefix("anon_inode:")) {
                Some("[perf_event]") => perf_event(pid, fd, found),
                Some("bpf-prog" | "bpf_link" | "bpf-link") => held_program(pid, fd),
                _ => None,
            };
            // A recorder opens every program for a moment, and is the loader of none but its own.
            if let Some(program) = program
                && !holders.contains_key(&program)
                && procfs::comm(pid).is_some_and(|name| name != b"perfbee")
            {
                holders.insert(program, pid);
            }
        }
    }
    holders
}

fn held_program(pid: u32, fd: u32) -> Option<u32> {
    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?;
    info.lines().find_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok())
}

/// Returns the program that the event runs.
fn perf_event(pid: u32, fd: u32, found: &mut Found) -> Option<u32> {
    let mut name = [0u8; 512];
    let (mut len, mut program, mut kind, mut offset, mut address) = (name.len() as u32, 0, 0, 0, 0);
    // SAFETY: every pointer is to a local, and `len` is the size of `name`.
    let result = unsafe {
        raw::bpf_task_fd_query(
            pid as i32,
            fd as i32,
            0,
            name.as_mut_ptr().cast(),
            &mut len,
            &mut program,
            &mut kind,
            &mut offset,
            &mut address,
        )
    };
    let hook = match kind {
        _ if result < 0 => return None,
        raw::BPF_FD_TYPE_KPROBE => "kprobe",
        raw::BPF_FD_TYPE_KRETPROBE => "kretprobe",
        raw::BPF_FD_TYPE_UPROBE => "uprobe",
        raw::BPF_FD_TYPE_URETPROBE => "uretprobe",
        _ => "tracepoint",
    };
    found.add(program, hook, text(&name));
    Some(program)
}
