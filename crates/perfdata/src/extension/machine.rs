//! What a recording says of the machine it was made on.

use serde::{Deserialize, Serialize};

use super::{JitFiles, JitMapText};
use crate::features::BuildId;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum MachineRecord {
    Session(Session),
    /// Kernel functions that the recording has not named before.
    KernelSymbols(Vec<KernelSymbol>),
    /// The build id of a file whose mapping record has none.
    BuildId(BuildId),
    /// What identifies a mapped file that has no build id.
    FileStamp(FileStamp),
    /// What older recordings have in place of the next.
    JitFiles {
        pid: u32,
        name: String,
    },
    FollowedJitFiles(JitFiles),
    JitMapText(JitMapText),
    /// Sampling began at this time.
    Started {
        time: u64,
    },
    /// Sampling ended at this time.
    Stopped {
        time: u64,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub boot_id: String,
    pub privilege: Privilege,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Privilege {
    /// The user's own code.
    #[default]
    None,
    /// CAP_BPF and CAP_PERFMON: kernel stacks, off-CPU time and the names of BPF programs.
    BpfPerfmon,
    /// CAP_SYS_ADMIN: everything.
    Admin,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelSymbol {
    pub address: u64,
    pub len: u32,
    pub name: String,
    /// `None` for the kernel itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct FileStamp {
    /// The path, inode and generation are those of the file's mapping records.
    #[serde(with = "serde_bytes")]
    pub path: Vec<u8>,
    pub inode: u64,
    pub generation: u64,
    pub len: u64,
    pub modified_ns: u64,
}

impl FileStamp {
    /// Where the file's copy is, within the build-id cache.
    pub fn cache_path(&self) -> String {
        format!("stamped/{:x}-{:x}-{:x}", self.inode, self.len, self.modified_ns)
    }
}
