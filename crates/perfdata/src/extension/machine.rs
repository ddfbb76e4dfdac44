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
    /// What identifies a mapped file. It comes again, with the content, once the file is sampled.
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
    /// Between those two, events were off for this stretch.
    Off {
        start: u64,
        end: u64,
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
    /// The file's mapping records have this path, and this inode and generation. If the generation
    /// is 0, they have the build id instead.
    #[serde(with = "serde_bytes")]
    pub path: Vec<u8>,
    pub inode: u64,
    pub generation: u64,
    pub len: u64,
    pub modified_ns: u64,
    /// 0 in the first release's recordings, which stamp only files without a build id.
    pub changed_ns: u64,
    #[serde(with = "serde_bytes")]
    pub build_id: Vec<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<FileContent>,
    /// The digest under which the build-id cache has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<u64>,
    /// Another file that passes for it took its place before its content was read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overwritten: bool,
}

/// The digests are XXH64.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct FileContent {
    pub code: Vec<CodeRange>,
    /// Of each range's address, in 8 bytes, and then its bytes.
    pub code_digest: u64,
    /// How many functions `.symtab` defines.
    pub functions: u64,
    /// The sum of the digests of their names, each seeded with the function's address.
    pub names_digest: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CodeRange {
    pub address: u64,
    pub offset: u64,
    pub len: u64,
}
