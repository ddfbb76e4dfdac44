//! Whether a command without `-i` reads its standard input or `perf.data`.

use std::fs::File;
use std::io::stdin;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::LazyLock;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::output;

const FILE: &str = "perf.data";

pub fn default_path() -> &'static Path {
    static READS_STDIN: LazyLock<bool> = LazyLock::new(|| reads_stdin().unwrap_or(false));
    Path::new(if *READS_STDIN { "-" } else { FILE })
}

/// As in perf, a pipe is the recording, however late or empty: the file would be an older one.
fn reads_stdin() -> std::io::Result<bool> {
    let input = File::from(stdin().as_fd().try_clone_to_owned()?);
    if !input.metadata()?.file_type().is_fifo() {
        let mut magic = [0; 8];
        return input.read_exact_at(&mut magic, 0).map(|()| &magic == b"PERFILE2");
    }
    if !Path::new(FILE).exists() {
        return Ok(true);
    }
    let mut polled = [PollFd::new(&input, PollFlags::IN)];
    poll(&mut polled, Some(&Timespec { tv_sec: 1, tv_nsec: 0 })).ok();
    let state = polled[0].revents();
    if !state.contains(PollFlags::IN) && is_the_sessions(&input) {
        output::note("standard input is silent, so this is perf.data; -i chooses either");
        return Ok(false);
    }
    if state.is_empty() {
        output::note("waiting for a recording on standard input; -i perf.data reads the file");
    }
    Ok(true)
}

/// ssh, `docker exec -i` and CI give a whole session a pipe, on which as a rule nothing ever comes.
fn is_the_sessions(pipe: &File) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let leader = status.lines().find_map(|line| line.strip_prefix("NSsid:\t")?.split('\t').next());
    let leaders = leader.and_then(|pid| std::fs::metadata(format!("/proc/{pid}/fd/0")).ok());
    leaders.zip(pipe.metadata().ok()).is_some_and(|(a, b)| (a.dev(), a.ino()) == (b.dev(), b.ino()))
}
