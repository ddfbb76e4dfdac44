//! Records for the tasks and mappings that are older than the recording.

use std::fs;

use perfdata::record::{Comm, Mmap, Task};
use perfdata::{RecordBuf, SampleId};

use super::binaries::Binaries;
use crate::sys::procfs;

/// Writes a process's first records. Returns `false` if we may not read its mappings.
pub fn process(pid: u32, binaries: &mut Binaries, out: &mut RecordBuf) -> bool {
    task(pid, pid, out);
    let mut maps = fs::read(format!("/proc/{pid}/maps"));
    let mut reader = pid;
    if maps.as_ref().is_ok_and(Vec::is_empty) {
        // A main thread that has exited shows no mappings, although the others still have them.
        let threads = procfs::threads_of(pid).unwrap_or_default();
        if let Some(&tid) = threads.iter().find(|&&tid| tid != pid) {
            (maps, reader) = (fs::read(format!("/proc/{tid}/maps")), tid);
        }
    }
    let maps = match maps {
        Ok(maps) => maps,
        Err(error) => return error.kind() != std::io::ErrorKind::PermissionDenied,
    };
    for mmap in procfs::mappings(&maps) {
        binaries.record(&Mmap { pid, tid: reader, ..mmap }, before_start(pid, pid), out);
    }
    true
}

pub fn task(pid: u32, tid: u32, out: &mut RecordBuf) {
    let Some(name) = procfs::comm(tid) else { return };
    if tid != pid {
        let task = Task { pid, parent_pid: pid, tid, parent_tid: pid, time: 0, existing: true };
        out.fork(&task, before_start(pid, tid));
    }
    name_task(pid, tid, &name, out);
}

pub fn name_task(pid: u32, tid: u32, name: &[u8], out: &mut RecordBuf) {
    out.comm(&Comm { pid, tid, name, exec: false }, before_start(pid, tid));
}

pub fn before_start(pid: u32, tid: u32) -> SampleId {
    SampleId { pid, tid, ..SampleId::default() }
}
