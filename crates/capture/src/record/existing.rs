//! Records for the tasks and mappings that are older than the recording.

use std::fs;

use perfdata::record::{Comm, FileId, Mmap, PROT_EXEC, PROT_READ, Task};
use perfdata::{RecordBuf, SampleId};

use super::binaries::Binaries;

/// Writes a process's first records. Returns `false` if we may not read its mappings.
pub fn process(pid: u32, binaries: &mut Binaries, out: &mut RecordBuf) -> bool {
    task(pid, pid, out);
    let mut maps = fs::read(format!("/proc/{pid}/maps"));
    let mut reader = pid;
    if maps.as_ref().is_ok_and(Vec::is_empty) {
        // A main thread that has exited shows no mappings, although the others still have them.
        let threads = crate::target::threads_of(pid).unwrap_or_default();
        if let Some(&tid) = threads.iter().find(|&&tid| tid != pid) {
            (maps, reader) = (fs::read(format!("/proc/{tid}/maps")), tid);
        }
    }
    let maps = match maps {
        Ok(maps) => maps,
        Err(error) => return error.kind() != std::io::ErrorKind::PermissionDenied,
    };
    for mmap in maps.split(|&byte| byte == b'\n').filter_map(parse_mapping) {
        binaries.record(&Mmap { pid, tid: reader, ..mmap }, before_start(pid, pid), out);
    }
    true
}

pub fn task(pid: u32, tid: u32, out: &mut RecordBuf) {
    let Ok(name) = fs::read(format!("/proc/{pid}/task/{tid}/comm")) else { return };
    if tid != pid {
        let task = Task { pid, parent_pid: pid, tid, parent_tid: pid, time: 0, existing: true };
        out.fork(&task, before_start(pid, tid));
    }
    name_task(pid, tid, name.strip_suffix(b"\n").unwrap_or(&name), out);
}

pub fn name_task(pid: u32, tid: u32, name: &[u8], out: &mut RecordBuf) {
    out.comm(&Comm { pid, tid, name, exec: false }, before_start(pid, tid));
}

pub fn before_start(pid: u32, tid: u32) -> SampleId {
    SampleId { pid, tid, ..SampleId::default() }
}

/// Reads a line of `/proc/PID/maps`.
pub fn parse_mapping(line: &[u8]) -> Option<Mmap<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (range, access) = (text()?, text()?.as_bytes());
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let ((start, end), offset) = (range.split_once('-')?, hex(text()?)?);
    let ((major, minor), inode) = (text()?.split_once(':')?, text()?.parse().ok()?);
    let (major, minor) = (hex(major)? as u32, hex(minor)? as u32);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let bit = |at: usize, letter, bit| if access.get(at) == Some(&letter) { bit } else { 0 };
    Some(Mmap {
        start: hex(start)?,
        len: hex(end)?.checked_sub(hex(start)?)?,
        offset,
        file: match inode {
            0 => FileId::Unknown,
            _ => FileId::Inode { major, minor, inode, generation: 0 },
        },
        protection: bit(0, b'r', PROT_READ)
            | bit(1, b'w', libc::PROT_WRITE as u32)
            | bit(2, b'x', PROT_EXEC),
        flags: bit(3, b's', libc::MAP_SHARED as u32) | bit(3, b'p', libc::MAP_PRIVATE as u32),
        path: if path.is_empty() || path.starts_with(b"[anon:") { b"//anon" } else { path },
        ..Mmap::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_their_spaces() {
        let mmap = parse_mapping(b"1000-3000 r-xp 00002000 fe:01 77     /a b (deleted)").unwrap();
        assert_eq!((mmap.start, mmap.len, mmap.offset), (0x1000, 0x2000, 0x2000));
        assert_eq!(mmap.file, FileId::Inode { major: 254, minor: 1, inode: 77, generation: 0 });
        assert_eq!(mmap.path, b"/a b (deleted)");
    }

    #[test]
    fn code_is_told_from_data() {
        assert_eq!(
            parse_mapping(b"1000-3000 r--p 00000000 00:00 0 ").unwrap().protection,
            PROT_READ
        );
        assert_eq!(parse_mapping(b"1000-3000 rwxp 00000000 00:00 0 ").unwrap().path, b"//anon");
    }
}
