//! The kinds of program that run on packets, and one test run.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use libbpf_rs::libbpf_sys as raw;

use super::link_layer::ETHERNET_HEADER;
use crate::sys::bpf;

/// More than any kernel takes.
pub const LARGEST_FRAME: usize = 1 << 18;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Xdp,
    Tc,
    Socket(Socket),
}

/// What a socket filter's packets start with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Socket {
    Ethernet,
    Ip,
}

impl Hook {
    pub fn of(kind: u32) -> Option<Self> {
        match kind {
            raw::BPF_PROG_TYPE_XDP => Some(Self::Xdp),
            raw::BPF_PROG_TYPE_SCHED_CLS | raw::BPF_PROG_TYPE_SCHED_ACT => Some(Self::Tc),
            raw::BPF_PROG_TYPE_SOCKET_FILTER => Some(Self::Socket(Socket::Ethernet)),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Xdp => "xdp",
            Self::Tc => "tc",
            Self::Socket(_) => "socket",
        }
    }

    /// For a socket filter, the header that its packets start with.
    pub fn header(self) -> Option<&'static str> {
        match self {
            Self::Socket(Socket::Ethernet) => Some("ethernet"),
            Self::Socket(Socket::Ip) => Some("ip"),
            _ => None,
        }
    }

    pub(super) fn kind(self) -> u32 {
        match self {
            Self::Xdp => raw::BPF_PROG_TYPE_XDP,
            Self::Tc => raw::BPF_PROG_TYPE_SCHED_CLS,
            Self::Socket(_) => raw::BPF_PROG_TYPE_SOCKET_FILTER,
        }
    }

    /// A socket filter returns how many bytes to keep.
    pub(super) fn verdict(self, returned: u32) -> u32 {
        if matches!(self, Self::Socket(_)) { returned.min(1) } else { returned }
    }

    pub(super) fn verdict_name(self, verdict: u32) -> String {
        let (prefix, first, names) = match self {
            Self::Xdp => ("XDP_", 0, "ABORTED DROP PASS TX REDIRECT"),
            Self::Tc => {
                ("TC_ACT_", -1, "UNSPEC OK RECLASSIFY SHOT PIPE STOLEN QUEUED REPEAT REDIRECT TRAP")
            }
            Self::Socket(_) => ("", 0, "DROP ACCEPT"),
        };
        let name = (first..).zip(names.split(' ')).find(|it| it.0 == verdict as i32);
        name.map_or_else(|| (verdict as i32).to_string(), |it| format!("{prefix}{}", it.1))
    }

    /// Whether anything sees the packet after this verdict.
    pub(super) fn keeps_packet(self, verdict: u32) -> bool {
        match self {
            Self::Xdp => verdict >= 2,
            Self::Tc => verdict != 2,
            Self::Socket(_) => verdict != 0,
        }
    }

    pub(super) fn redirects(self, verdict: u32) -> bool {
        matches!((self, verdict), (Self::Xdp, 4) | (Self::Tc, 7))
    }

    /// Where in a frame the program's packet starts.
    pub(super) fn start(self) -> usize {
        if self == Self::Socket(Socket::Ip) { ETHERNET_HEADER } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Ran {
    pub returned: u32,
    /// The mean of the repeats, rounded down. It includes one reading of the clock in all.
    pub nanoseconds: u32,
}

/// What a program made of a packet.
pub struct Output {
    data: Vec<u8>,
    length: usize,
    /// A `struct __sk_buff`, with room to grow.
    context: [u32; 128],
}

impl Output {
    pub fn new() -> Self {
        Self { data: vec![0; 2 * LARGEST_FRAME], length: 0, context: [0; 128] }
    }

    pub fn data(&self) -> &[u8] {
        &self.data[..self.length]
    }

    /// `mark` and `priority`.
    pub fn marks(&self) -> [u32; 2] {
        [self.context[2], self.context[8]]
    }

    /// Whether the program left anything in the marks or in `cb`, where a repeat would find it.
    pub fn has_notes(&self) -> bool {
        self.marks() != [0; 2] || self.context[12..17] != [0; 5]
    }
}

pub fn run(
    program: BorrowedFd<'_>,
    packet: &[u8],
    repeat: u32,
    mut output: Option<(Hook, &mut Output)>,
) -> io::Result<Ran> {
    let mut options = raw::bpf_test_run_opts {
        sz: size_of::<raw::bpf_test_run_opts>() as _,
        data_in: packet.as_ptr().cast(),
        data_size_in: packet.len() as u32,
        repeat: repeat as i32,
        ..Default::default()
    };
    if let Some((hook, output)) = &mut output {
        options.data_out = output.data.as_mut_ptr().cast();
        options.data_size_out = output.data.len() as u32;
        if *hook != Hook::Xdp {
            options.ctx_out = output.context.as_mut_ptr().cast();
            options.ctx_size_out = size_of_val(&output.context) as u32;
        }
    }
    // SAFETY: each pointer is null, or to a slice of the size given.
    bpf::checked(unsafe { raw::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) })?;
    if let Some((_, output)) = output {
        output.length = output.data.len().min(options.data_size_out as usize);
    }
    Ok(Ran { returned: options.retval, nanoseconds: options.duration })
}
