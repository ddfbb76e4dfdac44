//! `perf_event_attr`: what an event counts, and what its samples hold.

use crate::bytes::Put;

/// Values of [`Attr::kind`]. Other PMUs have their numbers in sysfs.
pub mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

/// Values of [`Attr::config`] for software events.
pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    pub const DUMMY: u64 = 9;
    pub const BPF_OUTPUT: u64 = 10;
}

/// Bits of [`Attr::flags`].
pub mod flag {
    pub const DISABLED: u64 = 1 << 0;
    pub const INHERIT: u64 = 1 << 1;
    pub const PINNED: u64 = 1 << 2;
    pub const EXCLUSIVE: u64 = 1 << 3;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HV: u64 = 1 << 6;
    pub const EXCLUDE_IDLE: u64 = 1 << 7;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQ: u64 = 1 << 10;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    /// Two bits: see [`super::Attr::precise`].
    pub const PRECISE_IP: u64 = 3 << 15;
    pub const MMAP_DATA: u64 = 1 << 17;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_HOST: u64 = 1 << 19;
    pub const EXCLUDE_GUEST: u64 = 1 << 20;
    pub const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const KSYMBOL: u64 = 1 << 29;
    pub const BPF_EVENT: u64 = 1 << 30;
    pub const CGROUP: u64 = 1 << 32;
    pub const BUILD_ID: u64 = 1 << 34;
    pub const DEFER_CALLCHAIN: u64 = 1 << 38;
}

/// Bits of [`Attr::sample_type`].
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTR: u64 = 1 << 18;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const AUX: u64 = 1 << 20;
    pub const CGROUP: u64 = 1 << 21;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// Bits of [`Attr::read_format`].
pub mod read_format {
    pub const TOTAL_TIME_ENABLED: u64 = 1 << 0;
    pub const TOTAL_TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// The sizes that the structure has had. Readers refuse one that is newer than they are.
const SIZES: [usize; 10] = [64, 72, 80, 96, 104, 112, 120, 128, 136, 144];
const LARGEST: usize = 144;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Attr {
    pub kind: u32,
    pub config: u64,
    /// A frequency if [`flag::FREQ`] is set.
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    /// Bytes if [`flag::WATERMARK`] is set, else samples.
    pub wakeup: u32,
    pub bp_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub aux_sample_size: u32,
    pub sig_data: u64,
    pub config3: u64,
    pub config4: u64,
}

impl Attr {
    /// Reads a structure of any size. Missing fields are zero, and later ones are ignored.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut whole = [0; LARGEST];
        let known = bytes.len().min(LARGEST);
        whole[..known].copy_from_slice(&bytes[..known]);
        let words = whole.as_chunks::<8>().0;
        let word = |index: usize| u64::from_le_bytes(words[index]);
        let high = |index: usize| (word(index) >> 32) as u32;
        Self {
            kind: word(0) as u32,
            config: word(1),
            sample_period: word(2),
            sample_type: word(3),
            read_format: word(4),
            flags: word(5),
            wakeup: word(6) as u32,
            bp_type: high(6),
            config1: word(7),
            config2: word(8),
            branch_sample_type: word(9),
            sample_regs_user: word(10),
            sample_stack_user: word(11) as u32,
            clockid: high(11) as i32,
            sample_regs_intr: word(12),
            aux_watermark: word(13) as u32,
            sample_max_stack: high(13) as u16,
            aux_sample_size: word(14) as u32,
            sig_data: word(15),
            config3: word(16),
            config4: word(17),
        }
    }

    /// The structure as the kernel and perf take it, in the smallest size that holds its fields.
    pub fn encode(&self) -> Vec<u8> {
        self.encode_sized(self.smallest_size())
    }

    /// perf 6.1 looks for the ids of a piped event after 128 bytes, whatever size the event states.
    pub(crate) fn encode_for_pipe(&self) -> Vec<u8> {
        self.encode_sized(self.smallest_size().max(128))
    }

    pub(crate) fn smallest_size(&self) -> usize {
        let whole = self.encode_sized(LARGEST);
        let used = whole.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        // Clock 0 is a real choice, so its field must be there even when it is all zeros.
        let used = if self.has(flag::USE_CLOCKID) { used.max(96) } else { used };
        SIZES.into_iter().find(|&size| size >= used).unwrap_or(LARGEST)
    }

    pub(crate) fn encode_sized(&self, size: usize) -> Vec<u8> {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let mut out = Vec::with_capacity(LARGEST);
        for word in [
            pair(self.kind, size as u32),
            self.config,
            self.sample_period,
            self.sample_type,
            self.read_format,
            self.flags,
            pair(self.wakeup, self.bp_type),
            self.config1,
            self.config2,
            self.branch_sample_type,
            self.sample_regs_user,
            pair(self.sample_stack_user, self.clockid as u32),
            self.sample_regs_intr,
            pair(self.aux_watermark, self.sample_max_stack.into()),
            self.aux_sample_size.into(),
            self.sig_data,
            self.config3,
            self.config4,
        ] {
            out.put_u64(word);
        }
        out.truncate(size);
        out
    }

    /// Whether any of these [`flag`] bits is set.
    #[inline]
    pub fn has(&self, flags: u64) -> bool {
        self.flags & flags != 0
    }

    pub fn set(&mut self, flags: u64, on: bool) {
        self.flags = if on { self.flags | flags } else { self.flags & !flags };
    }

    /// Whether samples hold any of these [`field`]s.
    #[inline]
    pub fn samples(&self, fields: u64) -> bool {
        self.sample_type & fields != 0
    }

    /// How little skid is asked for, from 0 to 3: the number of `p` modifiers.
    pub fn precise(&self) -> u8 {
        ((self.flags & flag::PRECISE_IP) >> flag::PRECISE_IP.trailing_zeros()) as u8
    }

    pub fn set_precise(&mut self, level: u8) {
        self.set(flag::PRECISE_IP, false);
        self.flags |= u64::from(level.min(3)) << flag::PRECISE_IP.trailing_zeros();
    }

    pub fn is_software(&self, config: u64) -> bool {
        self.kind == kind::SOFTWARE && self.config == config
    }

    /// Whether a timer drives it, so that its period is nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.is_software(software::CPU_CLOCK) || self.is_software(software::TASK_CLOCK)
    }

    /// The nanoseconds from one sample to the next, if that is fixed.
    pub fn interval(&self) -> Option<u64> {
        let interval = match self.has(flag::FREQ) {
            true => 1_000_000_000_u64.checked_div(self.sample_period),
            false => self.is_clock().then_some(self.sample_period),
        };
        interval.filter(|&interval| interval > 0)
    }
}

/// An event of a recording.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Event {
    pub name: String,
    pub attr: Attr,
    /// The ids that its records carry: one for each file descriptor that was opened for it.
    pub ids: Vec<u64>,
}
