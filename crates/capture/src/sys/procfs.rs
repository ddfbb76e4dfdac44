//! What `/proc` says of processes and threads.

use std::fmt::Display;
use std::{fs, io};

use perfdata::record::{FileId, Mmap, PROT_EXEC, PROT_READ};
use rustix::process::Pid;

/// One value of `/proc/TASK/status`.
pub(crate) fn status(task: impl Display, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    Some(status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?.trim().into())
}

/// Whether the ids in /proc are those that system calls take.
pub fn proc_is_ours() -> bool {
    // The line has one id for each namespace from that of /proc down to ours.
    match status("self", "NSpid") {
        Some(ids) => ids.split_whitespace().count() == 1,
        None => status("self", "Pid").is_some(),
    }
}

pub(crate) fn comm(tid: u32) -> Option<Vec<u8>> {
    let mut line = fs::read(format!("/proc/{tid}/task/{tid}/comm")).ok()?;
    line.pop_if(|last| *last == b'\n');
    Some(line)
}

pub(crate) fn printable_comm(tid: u32) -> Option<String> {
    Some(perfdata::text::from_bytes(&comm(tid)?).into_owned())
}

pub fn processes() -> io::Result<Vec<u32>> {
    numbered_entries("/proc")
}

pub fn threads_of(pid: u32) -> io::Result<Vec<u32>> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub(crate) fn descriptors_of(pid: u32) -> io::Result<Vec<u32>> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    status(tid, "Tgid")?.parse().ok()
}

fn numbered_entries(folder: &str) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// The fields of a thread's `stat`, from its state on.
pub(crate) fn stat(tid: u32) -> Option<String> {
    let stat = fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    let after_name = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
    Some(std::str::from_utf8(after_name).ok()?.trim_start().to_owned())
}

/// `None` also for a process whose parent is outside our pid namespace.
pub(crate) fn parent_of(pid: u32) -> Option<u32> {
    stat(pid)?.split(' ').nth(1)?.parse().ok().filter(|&parent| parent != 0)
}

/// A fork runs or sleeps uninterruptibly, so any other state rules it out.
pub(crate) fn may_be_forking(tid: u32) -> bool {
    stat(tid).is_some_and(|stat| stat.starts_with(['R', 'D']))
}

/// When a thread started, which tells it from a later one with its id. `None` once it has exited.
pub(crate) fn start_time(tid: u32) -> Option<u64> {
    stat(tid).filter(|stat| !stat.starts_with(['Z', 'X']))?.split(' ').nth(19)?.parse().ok()
}

/// A process outlives its main thread.
pub(crate) fn has_exited(pid: u32) -> bool {
    threads_of(pid).unwrap_or_default().into_iter().all(|tid| start_time(tid).is_none())
}

/// Unlike [`has_exited`], this reads no file, and takes a zombie for alive.
pub(crate) fn is_gone(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_none_or(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}

/// The mappings in the text of `/proc/PID/maps`.
pub(crate) fn mappings(maps: &[u8]) -> impl Iterator<Item = Mmap<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(parse_mapping)
}

fn parse_mapping(line: &[u8]) -> Option<Mmap<'_>> {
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
