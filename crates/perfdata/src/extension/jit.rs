//! What a recording says of code that a process compiled while it ran.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

const TAIL_LEN: u64 = 64;

/// A process whose JIT map the recorder follows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JitFiles {
    pub pid: u32,
    /// The build-id cache gets its map as `jit/NAME.map`, and its jitdump as `jit/NAME.dump`, when
    /// it or the recording ends.
    pub name: String,
    /// Until this time, the pid was another process's.
    pub since: u64,
    /// Its pid in its own namespace, which names its map.
    pub inner_pid: Option<u32>,
    /// The process whose code it was forked with.
    pub parent: Option<u32>,
    /// The end of what an earlier process with its pid left in the map.
    pub stale: Option<FilePosition>,
}

/// What a process has written to its map. An offset of 0 means that it began the file anew.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JitMapText {
    pub pid: u32,
    /// What the recording lacks of the text before this is in the file only.
    pub from: FilePosition,
    /// When the text before `from` was complete.
    pub from_time: u64,
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
    pub time: u64,
}

/// A place in a file that grows, and may be written anew.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilePosition {
    pub offset: u64,
    /// The last bytes before it.
    #[serde(with = "serde_bytes")]
    pub tail: Vec<u8>,
}

impl FilePosition {
    pub fn in_file(file: &File, offset: u64) -> Option<Self> {
        let mut tail = vec![0; offset.min(TAIL_LEN) as usize];
        file.read_exact_at(&mut tail, offset.saturating_sub(TAIL_LEN)).ok()?;
        Some(Self { offset, tail })
    }

    /// The file has only grown since.
    pub fn is_in(&self, file: &File) -> bool {
        Self::in_file(file, self.offset).as_ref() == Some(self)
    }

    pub fn advance(&mut self, text: &[u8]) {
        self.offset = self.offset.saturating_add(text.len() as u64);
        self.tail.extend(&text[text.len().saturating_sub(TAIL_LEN as usize)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_LEN as usize));
    }
}
