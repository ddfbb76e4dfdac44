//! What a recording says of BPF programs. When each lived is in the kernel's own `KSYMBOL` and
//! `BPF_EVENT` records.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::bpf_code::SLOT_BYTES;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum BpfRecord {
    /// A later one with the same id replaces an earlier one.
    Program(Box<BpfProgram>),
    /// Written before the first program that uses it. A later one with the same id replaces it.
    Btf(BpfBtf),
    /// Written for each map of a saved program: once, or with each program for a live view.
    Map(BpfMap),
    /// Written once, when first seen. A program may have many.
    Attachment(BpfAttachment),
    Loader(BpfLoader),
    /// Written when a slot is first seen filled, and whenever it changes.
    TailCall(BpfTailCall),
    /// The kernel's run-time statistics of the programs that are loaded, or whose figures changed.
    /// A later entry for a program replaces an earlier one.
    Stats(Vec<BpfStats>),
    /// Written at the end.
    Totals(BpfTotals),
    /// A tracepoint or probe, as `CATEGORY:NAME`, that a perf event without a program listens to.
    /// Written when first seen, and only while a program could share its way through the kernel.
    TraceEvent(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfProgram {
    pub id: u32,
    /// `enum bpf_prog_type`.
    pub kind: u32,
    /// Whole if there is BTF, else cut at 15 characters by the kernel.
    pub name: String,
    pub tag: [u8; 8],
    /// 0 if it has no BTF.
    pub btf_id: u32,
    /// The main function, then its sub-functions.
    pub functions: Vec<BpfFunction>,
    /// The machine code of every function, in that order.
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
    /// BPF instructions as the verifier left them, with map ids in place of pointers.
    #[serde(with = "serde_bytes")]
    pub translated: Vec<u8>,
    /// BPF instructions as the loader gave them. Only a program with exact counts has these, in
    /// place of `code` and `translated`, and its addresses are made up.
    #[serde(with = "serde_bytes", skip_serializing_if = "Vec::is_empty")]
    pub submitted: Vec<u8>,
    pub lines: Vec<BpfLine>,
    /// Known only if the recorder had the object file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined: Option<BpfInlined>,
    /// Only if it ran with counters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<BpfCounts>,
    pub map_ids: Vec<u32>,
    /// Its source is left out, since it has no samples and is not the target's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    /// It is not the target's, and its source is here only because it has samples. Its BTF may
    /// lack the text of every line that is not in `lines`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub for_samples: bool,
    /// For one that is withheld: the slots of its tail calls, if all are constants.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tail_call_slots: Option<Vec<u32>>,
}

impl BpfProgram {
    pub fn has_source(&self) -> bool {
        self.has_code() || !self.translated.is_empty() || self.btf_id != 0
    }

    /// Whether there are instructions at its addresses.
    pub fn has_code(&self) -> bool {
        !self.code.is_empty() || !self.submitted.is_empty()
    }

    /// The same program without its source.
    pub fn withheld(&self) -> Self {
        Self {
            id: self.id,
            kind: self.kind,
            name: self.name.clone(),
            tag: self.tag,
            functions: self.functions.clone(),
            map_ids: self.map_ids.clone(),
            withheld: true,
            ..Self::default()
        }
    }

    /// Where the code of each function is.
    pub fn addresses(&self) -> impl Iterator<Item = Range<u64>> {
        self.functions.iter().map(|it| it.address..it.address.saturating_add(it.len.into()))
    }

    /// The address of an instruction of `submitted`.
    pub fn address_of(&self, index: u32) -> u64 {
        let start = self.functions.first().map_or(0, |main| main.address);
        start.wrapping_add(u64::from(index) * u64::from(SLOT_BYTES))
    }

    /// The instruction of `submitted` that holds an address.
    pub fn index_at(&self, address: u64) -> Option<u32> {
        let offset = address.wrapping_sub(self.address_of(0));
        (offset < self.submitted.len() as u64).then_some(offset as u32 / SLOT_BYTES)
    }

    /// The offsets of the BTF strings that its lines refer to.
    pub fn line_strings(&self) -> impl Iterator<Item = u32> {
        self.lines.iter().flat_map(|line| [line.file, line.text])
    }

    pub fn kind_name(&self) -> &'static str {
        program_kind_name(self.kind)
    }
}

/// The name of a value of `enum bpf_prog_type`, as bpftool spells it.
pub fn program_kind_name(kind: u32) -> &'static str {
    const NAMES: &str = "unspec socket_filter kprobe sched_cls sched_act tracepoint xdp \
        perf_event cgroup_skb cgroup_sock lwt_in lwt_out lwt_xmit sock_ops sk_skb cgroup_device \
        sk_msg raw_tracepoint cgroup_sock_addr lwt_seg6local lirc_mode2 sk_reuseport \
        flow_dissector cgroup_sysctl raw_tracepoint_writable cgroup_sockopt tracing struct_ops \
        ext lsm sk_lookup syscall netfilter";
    NAMES.split(' ').nth(kind as usize).unwrap_or("unknown")
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfFunction {
    pub address: u64,
    pub len: u32,
    pub tag: [u8; 8],
    /// The index of its first translated instruction.
    pub instruction: u32,
    /// Its type in the program's BTF, which has its name.
    pub type_id: u32,
}

/// Where the code of a source line starts. Stored as a tuple, since programs have thousands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "PackedLine", into = "PackedLine")]
pub struct BpfLine {
    pub address: u64,
    /// The index of its first translated instruction.
    pub instruction: u32,
    /// The offset of the file's name among the BTF strings.
    pub file: u32,
    /// The offset of the line's text among the BTF strings.
    pub text: u32,
    pub line_and_column: u32,
}

impl BpfLine {
    /// 0 for code that the compiler made up.
    pub fn line(&self) -> u32 {
        self.line_and_column >> 10
    }
}

/// Each has an entry for each slot of a program's `submitted`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfCounts {
    pub executed: Vec<u64>,
    /// How often it jumped.
    pub taken: Vec<u64>,
    /// How often a source line ran in a function, at the first of its instructions there that ran.
    pub hits: Vec<u64>,
}

/// What an object's DWARF says is inlined at a program's lines.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfInlined {
    pub strings: Vec<String>,
    /// The frames of each line, innermost first.
    pub lines: Vec<Vec<InlinedFrame>>,
}

/// Its function, file and text as indices of strings, and then its line.
pub type InlinedFrame = [Option<u32>; 4];

type PackedLine = (u64, u32, u32, u32, u32);

impl From<PackedLine> for BpfLine {
    fn from((address, instruction, file, text, line_and_column): PackedLine) -> Self {
        Self { address, instruction, file, text, line_and_column }
    }
}

impl From<BpfLine> for PackedLine {
    fn from(line: BpfLine) -> Self {
        (line.address, line.instruction, line.file, line.text, line.line_and_column)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfBtf {
    pub id: u32,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfMap {
    pub id: u32,
    /// `enum bpf_map_type`.
    pub kind: u32,
    /// Whole if BTF names exactly one map that fits, else cut at 15 characters by the kernel.
    pub name: String,
    pub key_size: u32,
    pub value_size: u32,
    pub max_entries: u32,
}

impl BpfMap {
    /// The kind of a tail-call table.
    pub const PROG_ARRAY: u32 = 3;

    /// As bpftool spells it.
    pub fn kind_name(&self) -> &'static str {
        const NAMES: &str = "unspec hash array prog_array perf_event_array percpu_hash \
            percpu_array stack_trace cgroup_array lru_hash lru_percpu_hash lpm_trie array_of_maps \
            hash_of_maps devmap sockmap cpumap xskmap sockhash cgroup_storage reuseport_sockarray \
            percpu_cgroup_storage queue stack sk_storage devmap_hash struct_ops ringbuf \
            inode_storage task_storage bloom_filter user_ringbuf cgrp_storage arena insn_array";
        NAMES.split(' ').nth(self.kind as usize).unwrap_or("unknown")
    }
}

/// A place from which the kernel runs a program.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfAttachment {
    pub program: u32,
    /// The kind of hook, such as `xdp`, `tc/ingress`, `cgroup/inet4_connect`, `tracepoint`, `kprobe`,
    /// `perf_event`, `fentry`, `freplace` or `struct_ops`.
    pub hook: String,
    /// The device, cgroup path, tracepoint (without its category) or function. Empty if unknown.
    pub target: String,
}

impl std::fmt::Display for BpfAttachment {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.target.as_str() {
            "" => out.write_str(&self.hook),
            target => write!(out, "{}:{target}", self.hook),
        }
    }
}

/// The process that loaded a program.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfLoader {
    pub program: u32,
    /// 0 if it is outside the recorder's pid namespace.
    pub pid: u32,
    /// Empty if it was gone before its name was read; the recording's `COMM` records may have it.
    pub comm: String,
    /// The program is older than the recording, and this is only a process that holds it open.
    pub inferred: bool,
}

/// What a slot of a tail-call table holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfTailCall {
    pub map: u32,
    pub slot: u32,
    /// 0 once it is empty.
    pub program: u32,
    /// When this was seen. Tables are polled, so it became true somewhat earlier.
    pub time: u64,
}

/// What a program did between two times of the recording. The kernel charges a tail call to the
/// program that began the chain, and a replaced function to its caller.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfStats {
    pub program: u32,
    /// The start of the recording, or the program's load. The same in each of a program's entries.
    pub from: u64,
    pub until: u64,
    pub runs: u64,
    pub nanoseconds: u64,
    /// Runs that the kernel skipped because the program was running already.
    pub recursion_misses: u64,
    /// It was unloaded some time after `until`, and its last runs are not counted.
    pub partial: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfTotals {
    /// Programs that were loaded at the start or later.
    pub programs: u64,
    /// Those of them that were not saved: they have a name, but no code and no lines.
    pub missed: u64,
    /// Copies made in the kernel that did not fit their buffer.
    pub overflows: u64,
    /// Load and unload records that did not fit their ring.
    pub lost_records: u64,
}
