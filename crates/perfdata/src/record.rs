//! Records other than samples, borrowed from the bytes they were read from.

use crate::bytes::{Cursor, Put, until_nul};
use crate::{Malformed, Words};

pub const HEADER_SIZE: usize = 8;
/// The largest record whose size is a multiple of 8.
pub const MAX_SIZE: usize = 0xfff8;

macro_rules! kinds {
    ($($name:ident = $number:literal,)*) => {
        /// Values of [`RawRecord::kind`]. Those from 64 on are written by tools, not the kernel.
        pub mod kind {
            $(pub const $name: u32 = $number;)*

            /// `None` for a kind that perfbee does not know.
            pub fn name(kind: u32) -> Option<&'static str> {
                match kind {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    MMAP = 1, LOST = 2, COMM = 3, EXIT = 4, THROTTLE = 5, UNTHROTTLE = 6, FORK = 7, READ = 8,
    SAMPLE = 9, MMAP2 = 10, AUX = 11, ITRACE_START = 12, LOST_SAMPLES = 13, SWITCH = 14,
    SWITCH_CPU_WIDE = 15, NAMESPACES = 16, KSYMBOL = 17, BPF_EVENT = 18, CGROUP = 19,
    TEXT_POKE = 20, AUX_OUTPUT_HW_ID = 21, CALLCHAIN_DEFERRED = 22,
    ATTR = 64, EVENT_TYPE = 65, TRACING_DATA = 66, BUILD_ID = 67, FINISHED_ROUND = 68,
    ID_INDEX = 69, AUXTRACE_INFO = 70, AUXTRACE = 71, AUXTRACE_ERROR = 72, THREAD_MAP = 73,
    CPU_MAP = 74, STAT_CONFIG = 75, STAT = 76, STAT_ROUND = 77, EVENT_UPDATE = 78, TIME_CONV = 79,
    FEATURE = 80, COMPRESSED = 81, FINISHED_INIT = 82, COMPRESSED2 = 83, BPF_METADATA = 84,
    SCHEDSTAT_CPU = 85, SCHEDSTAT_DOMAIN = 86,
    SIMPLEPERF_KERNEL_SYMBOL = 32769, SIMPLEPERF_DSO = 32770, SIMPLEPERF_SYMBOL = 32771,
    SIMPLEPERF_SPLIT = 32772, SIMPLEPERF_SPLIT_END = 32773, SIMPLEPERF_EVENT_ID = 32774,
    SIMPLEPERF_CALLCHAIN = 32775, SIMPLEPERF_UNWINDING_RESULT = 32776,
    SIMPLEPERF_TRACING_DATA = 32777, SIMPLEPERF_DEBUG = 32778,
}

/// Bits of [`RawRecord::misc`]. The high ones mean something else in each kind of record.
pub mod misc {
    pub const MODE_MASK: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const HYPERVISOR: u16 = 3;
    pub const GUEST_KERNEL: u16 = 4;
    pub const GUEST_USER: u16 = 5;
    pub const PROC_MAP_TIMEOUT: u16 = 1 << 12;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    /// A fork record that only announces an existing task, whose mappings follow.
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
    /// Samples that perf's own BPF filter dropped on purpose.
    pub const LOST_SAMPLES_BPF: u16 = 1 << 15;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RawRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    /// Everything after the eight bytes of header.
    pub body: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// The record that `bytes` start with. `None` if they end before it does.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let Some(header) = bytes.first_chunk::<HEADER_SIZE>() else { return Ok(None) };
        let header = u64::from_le_bytes(*header);
        let (kind, misc, size) = (header as u32, (header >> 32) as u16, (header >> 48) as usize);
        if size < HEADER_SIZE || kind == 0 || kind > 0xffff {
            return Err(Malformed);
        }
        Ok(bytes.get(HEADER_SIZE..size).map(|body| Self { kind, misc, body }))
    }

    /// The whole records that `bytes` start with.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let record = Self::first(bytes).ok()??;
            bytes = &bytes[record.size()..];
            Some(record)
        })
    }

    #[inline]
    pub fn size(&self) -> usize {
        HEADER_SIZE + self.body.len()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Record<'a> {
    Mmap(Mmap<'a>),
    Comm(Comm<'a>),
    Fork(Task),
    Exit(Task),
    /// Records of any kind that found their ring full.
    Lost {
        id: u64,
        count: u64,
    },
    /// Samples that an event lost. At the end of a recording, perf repeats `Lost` this way.
    LostSamples {
        count: u64,
    },
    Throttle,
    Ksymbol(Ksymbol<'a>),
    BpfEvent(BpfEvent),
    Cgroup {
        id: u64,
        path: &'a [u8],
    },
    CallchainDeferred {
        cookie: u64,
        frames: Words<'a>,
    },
    /// A sample, which [`crate::Sample`] parses, or a kind that analysis has no use for.
    Other,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mmap<'a> {
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    pub file: FileId<'a>,
    /// `PROT_*` bits.
    pub protection: u32,
    /// `MAP_*` bits.
    pub flags: u32,
    pub path: &'a [u8],
    pub in_kernel: bool,
}

impl Mmap<'_> {
    /// Memory that no lasting file backs, so that any code in it was made at run time.
    pub fn is_anonymous(&self) -> bool {
        const NAMES: [&str; 8] = [
            "//anon",
            "/dev/zero",
            "/anon_hugepage",
            "[anon",
            "[stack",
            "[heap]",
            "/SYSV",
            "/memfd:",
        ];
        let is_named_so = NAMES.iter().any(|name| self.path.starts_with(name.as_bytes()));
        !matches!(self.file, FileId::BuildId(_)) && (self.path.is_empty() || is_named_so)
    }

    /// The record has neither a build id nor the generation that marks a stamped binary.
    pub fn is_unidentified(&self) -> bool {
        match self.file {
            FileId::BuildId(_) => false,
            FileId::Inode { generation, .. } => generation >> 63 == 0,
            FileId::Unknown => self.is_anonymous() || self.path.starts_with(b"/"),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.flags & MAP_SHARED != 0
    }

    pub fn is_deleted(&self) -> bool {
        self.path.ends_with(b" (deleted)")
    }

    /// A JIT maps its jitdump only to tell the profiler where that is.
    pub fn is_jitdump(&self) -> bool {
        let name = self.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        name.starts_with(b"jit-") && name.ends_with(b".dump")
    }
}

pub const PROT_READ: u32 = 1;
pub const PROT_WRITE: u32 = 2;
pub const PROT_EXEC: u32 = 4;
const MAP_SHARED: u32 = 1;

/// Which file a mapping is of, whatever its path names by now.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum FileId<'a> {
    #[default]
    Unknown,
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
    BuildId(&'a [u8]),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Comm<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a [u8],
    pub exec: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub parent_pid: u32,
    pub tid: u32,
    pub parent_tid: u32,
    pub time: u64,
    /// The task was there before the recording, and its mappings follow.
    pub existing: bool,
}

/// Code that the kernel made or dropped: a BPF function, a trampoline or a dispatcher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ksymbol<'a> {
    pub address: u64,
    pub len: u32,
    /// [`Ksymbol::BPF`], or 2 for other out-of-line code.
    pub kind: u16,
    pub unregister: bool,
    pub name: &'a [u8],
}

impl Ksymbol<'_> {
    pub const BPF: u16 = 1;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BpfEvent {
    pub unload: bool,
    pub id: u32,
    pub tag: [u8; 8],
}

impl BpfEvent {
    pub(crate) const LOAD: u16 = 1;
    pub(crate) const UNLOAD: u16 = 2;
}

impl<'a> Record<'a> {
    pub fn parse(raw: RawRecord<'a>) -> Result<Self, Malformed> {
        let mut input = Cursor(raw.body);
        Ok(match raw.kind {
            kind::MMAP | kind::MMAP2 => Self::Mmap(parse_mmap(raw)?),
            kind::COMM => Self::Comm(Comm {
                pid: input.u32()?,
                tid: input.u32()?,
                name: until_nul(input.0),
                exec: raw.misc & misc::COMM_EXEC != 0,
            }),
            kind::FORK | kind::EXIT => {
                let task = Task {
                    pid: input.u32()?,
                    parent_pid: input.u32()?,
                    tid: input.u32()?,
                    parent_tid: input.u32()?,
                    time: input.u64()?,
                    existing: raw.misc & misc::FORK_EXEC != 0,
                };
                if raw.kind == kind::FORK { Self::Fork(task) } else { Self::Exit(task) }
            }
            kind::LOST => Self::Lost { id: input.u64()?, count: input.u64()? },
            kind::LOST_SAMPLES => Self::LostSamples { count: input.u64()? },
            kind::THROTTLE => Self::Throttle,
            kind::KSYMBOL => Self::Ksymbol(Ksymbol {
                address: input.u64()?,
                len: input.u32()?,
                kind: input.u16()?,
                unregister: input.u16()? & 1 != 0,
                name: until_nul(input.0),
            }),
            kind::BPF_EVENT => match (input.u16()?, input.u16()?, input.u32()?, input.array()?) {
                (BpfEvent::LOAD, _, id, tag) => Self::BpfEvent(BpfEvent { unload: false, id, tag }),
                (BpfEvent::UNLOAD, _, id, tag) => {
                    Self::BpfEvent(BpfEvent { unload: true, id, tag })
                }
                _ => Self::Other,
            },
            kind::CGROUP => Self::Cgroup { id: input.u64()?, path: until_nul(input.0) },
            kind::CALLCHAIN_DEFERRED => {
                let (cookie, depth) = (input.u64()?, input.u64()?);
                Self::CallchainDeferred { cookie, frames: input.words(depth)? }
            }
            _ => Self::Other,
        })
    }
}

fn parse_mmap(raw: RawRecord<'_>) -> Result<Mmap<'_>, Malformed> {
    let mut input = Cursor(raw.body);
    let mut mmap = Mmap {
        pid: input.u32()?,
        tid: input.u32()?,
        start: input.u64()?,
        len: input.u64()?,
        offset: input.u64()?,
        protection: if raw.misc & misc::MMAP_DATA == 0 { PROT_READ | PROT_EXEC } else { PROT_READ },
        in_kernel: matches!(raw.misc & misc::MODE_MASK, misc::KERNEL | misc::GUEST_KERNEL),
        ..Mmap::default()
    };
    if raw.kind == kind::MMAP2 {
        mmap.file = if raw.misc & misc::MMAP_BUILD_ID != 0 {
            let [len, ..] = input.array::<4>()?;
            FileId::BuildId(Cursor(input.take(20)?).take(len.into())?)
        } else {
            match (input.u32()?, input.u32()?, input.u64()?, input.u64()?) {
                (0, 0, 0, 0) => FileId::Unknown,
                (major, minor, inode, generation) => {
                    FileId::Inode { major, minor, inode, generation }
                }
            }
        };
        (mmap.protection, mmap.flags) = (input.u32()?, input.u32()?);
    }
    mmap.path = until_nul(input.0);
    Ok(mmap)
}

/// Appends a record and returns 0, or appends nothing and returns the bytes it is too long by.
pub(crate) fn put_record(
    out: &mut Vec<u8>,
    kind: u32,
    misc: u16,
    body: impl FnOnce(&mut Vec<u8>),
) -> usize {
    let start = out.len();
    out.put_u32(kind);
    out.put_u16(misc);
    out.put_u16(0);
    body(out);
    let size = out.len() - start;
    if size > MAX_SIZE {
        out.truncate(start);
        return size - MAX_SIZE;
    }
    out[start + 6..start + 8].copy_from_slice(&(size as u16).to_le_bytes());
    0
}
