//! Reads what a process adds to its `perf-PID.map`, and tells when it did.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};

use perfdata::extension::{FilePosition, JitMapText};
use rustix::fs::{Mode, OFlags};

use super::process;
use crate::sys::clock;
use binary::readable;

/// More than this at once is left in the file, where a reader finds it if the process is sampled.
const MOST_BYTES: u64 = 1 << 20;
/// While the recorder is held up, later writes wait in the file.
const MOST_NEWS: usize = 4096;
/// A file's time may lag by a tick of the kernel.
const TICK_NS: u64 = 10_000_000;

pub struct MapFile {
    pid: u32,
    clockid: i32,
    pub folder: File,
    pub name: String,
    /// The last that had the name. It may have been deleted.
    pub file: Option<File>,
    /// Counts the files that had the name.
    pub generation: u32,
    position: FilePosition,
    /// When the text before `position` was complete.
    written: u64,
    /// The length and time of modification at the last look, and the time of that look.
    seen: Option<(u64, u64)>,
    looked: u64,
    /// All before `position` is another process's.
    is_stale: bool,
    news: Vec<JitMapText>,
}

fn modified(meta: &Metadata) -> u64 {
    meta.mtime().saturating_mul(1_000_000_000).saturating_add(meta.mtime_nsec()).max(0) as u64
}

impl MapFile {
    pub fn new(pid: u32, inner_pid: u32, folder: File, clockid: i32) -> Self {
        Self {
            pid,
            clockid,
            folder,
            name: format!("perf-{inner_pid}.map"),
            file: None,
            generation: 0,
            position: FilePosition::default(),
            written: 0,
            seen: None,
            looked: 0,
            is_stale: false,
            news: Vec::new(),
        }
    }

    /// Passes over a file that is older than its process, which `started` at this time of day.
    pub fn skip_stale(&mut self, started: u64) -> Option<FilePosition> {
        self.open();
        let file = self.file.as_ref()?;
        let meta = file.metadata().ok()?;
        let lag = if meta.mtime_nsec() == 0 { 2_000_000_000 } else { TICK_NS };
        // The clock may have been set forward since.
        if modified(&meta).saturating_add(lag) >= started || process::holds(self.pid, &meta) {
            return None;
        }
        self.position = FilePosition::in_file(file, meta.len())?;
        (self.seen, self.is_stale) = (Some((meta.len(), modified(&meta))), true);
        Some(self.position.clone())
    }

    pub fn read(&mut self) {
        if self.news.len() < MOST_NEWS {
            let now = clock::now(self.clockid);
            self.read_open_file();
            if self.open() {
                self.read_open_file();
            }
            self.looked = now;
        }
    }

    pub fn take_news(&mut self) -> Vec<JitMapText> {
        std::mem::take(&mut self.news)
    }

    pub fn into_file(mut self) -> Option<File> {
        self.open();
        self.file
    }

    /// Returns whether another file has the name now. A link is not followed: it could lead out of
    /// the container, or to a secret of root's.
    fn open(&mut self) -> bool {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(handle) = rustix::fs::openat(&self.folder, &self.name, flags, Mode::empty()) else {
            return false;
        };
        let handle = File::from(handle);
        let inode = |file: &File| file.metadata().ok().filter(Metadata::is_file).map(|it| it.ino());
        let is_new =
            inode(&handle).is_some_and(|new| Some(new) != self.file.as_ref().and_then(inode));
        let Some(file) = is_new.then(|| readable(&handle)).flatten() else { return false };
        (self.file, self.seen) = (Some(file), None);
        self.generation = self.generation.wrapping_add(1);
        true
    }

    fn read_open_file(&mut self) -> Option<()> {
        let file = self.file.as_ref()?;
        let meta = file.metadata().ok()?;
        let (len, modified) = (meta.len(), modified(&meta));
        if self.seen.replace((len, modified)) == Some((len, modified)) {
            return None;
        }
        // The file's own time holds however late we are to look.
        let (now, wall) = (clock::now(self.clockid), clock::now(libc::CLOCK_REALTIME));
        let time = now.saturating_sub(wall.saturating_sub(modified)).max(self.looked);
        let is_repeated = std::mem::take(&mut self.is_stale) && len == self.position.offset;
        if is_repeated || !self.position.is_in(file) {
            self.position = FilePosition::default();
        }
        let mut text = Vec::new();
        match len.checked_sub(self.position.offset)? {
            added @ ..=MOST_BYTES => {
                text.resize(added as usize, 0);
                file.read_exact_at(&mut text, self.position.offset).ok()?;
                // Room that is yet to be filled.
                text.truncate(text.iter().rposition(|&byte| byte != 0)? + 1);
            }
            _ => {
                let end = FilePosition::in_file(file, len).filter(|end| !end.tail.ends_with(&[0]));
                (self.position, self.written) = (end?, time);
            }
        }
        let (from, from_time) = (self.position.clone(), std::mem::replace(&mut self.written, time));
        self.position.advance(&text);
        self.news.push(JitMapText { pid: self.pid, from, from_time, text, time });
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::time::SystemTime;

    use super::*;

    fn followed(folder: &tempfile::TempDir) -> (MapFile, std::path::PathBuf) {
        let map = MapFile::new(0, 7, File::open(folder).unwrap(), libc::CLOCK_MONOTONIC);
        (map, folder.path().join("perf-7.map"))
    }

    fn append(path: &std::path::Path, text: &str) {
        write!(File::options().append(true).open(path).unwrap(), "{text}").unwrap();
    }

    fn news(map: &mut MapFile) -> Vec<(u64, String)> {
        map.read();
        let news = map.take_news().into_iter();
        news.map(|it| (it.from.offset, String::from_utf8(it.text).unwrap())).collect()
    }

    #[test]
    fn a_map_may_grow_be_written_anew_and_be_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (mut map, path) = followed(&folder);
        assert_eq!(news(&mut map), []);
        fs::write(&path, "1 1 a\n").unwrap();
        assert_eq!(news(&mut map), [(0, "1 1 a\n".into())]);
        append(&path, "2 1 b\n");
        assert_eq!(news(&mut map), [(6, "2 1 b\n".into())]);
        fs::write(&path, "1 1 anew, and longer\n").unwrap();
        assert_eq!(news(&mut map), [(0, "1 1 anew, and longer\n".into())]);
        append(&path, "last\n");
        fs::remove_file(&path).unwrap();
        fs::write(&path, "1 1 c\n").unwrap();
        assert_eq!(news(&mut map), [(21, "last\n".into()), (0, "1 1 c\n".into())]);
        append(&path, &"1 1 d\n".repeat(200_000));
        assert_eq!(news(&mut map), [(1_200_006, String::new())]);
        File::options().write(true).open(&path).unwrap().set_len(1 << 40).unwrap();
        assert_eq!(news(&mut map), []);
    }

    #[test]
    fn a_link_and_a_fifo_are_not_read() {
        let folder = tempfile::tempdir().unwrap();
        let (mut map, path) = followed(&folder);
        fs::write(folder.path().join("secret"), "1 1 a\n").unwrap();
        std::os::unix::fs::symlink("secret", &path).unwrap();
        assert_eq!(news(&mut map), []);
        fs::remove_file(&path).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, Mode::RUSR).unwrap();
        assert_eq!(news(&mut map), []);
    }

    #[test]
    fn what_an_earlier_process_wrote_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let (mut map, path) = followed(&folder);
        let started = clock::now(libc::CLOCK_REALTIME);
        fs::write(&path, "1 1 a\n").unwrap();
        assert_eq!(map.skip_stale(started - 1_000_000_000), None);
        File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(map.skip_stale(started).unwrap().offset, 6);
        assert_eq!(news(&mut map), []);
        append(&path, "2 1 b\n");
        assert_eq!(news(&mut map), [(6, "2 1 b\n".into())]);
    }
}
