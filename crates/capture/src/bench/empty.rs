//! A program that does nothing, whose time is that of the test run itself.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use libbpf_rs::libbpf_sys as raw;

use super::dispatcher::Seat;
use super::hook::{self, Hook, LARGEST_FRAME, Ran};
use super::link_layer::{ETHERNET_HEADER, with_type};
use crate::sys::bpf;
use crate::sys::programs::Runs;

const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
/// `return xdp->data_end - xdp->data`.
const RETURN_LENGTH: [u64; 4] = [0x0004_1061, 0x1161, 0x101f, 0x95];

/// It has room for any IP header.
const SMALL_FRAME: [u8; 64] = [0; 64];

pub struct Empty {
    program: OwnedFd,
    _seat: Seat,
}

impl Empty {
    pub fn new(hook: Hook) -> io::Result<Self> {
        let (program, mut seat) = (load(hook, &RETURN_ZERO)?, Seat::default());
        if hook == Hook::Xdp {
            seat.give_to(program.as_fd());
        }
        Ok(Self { program, _seat: seat })
    }

    pub fn run(&self, packet: &[u8], repeat: u32) -> io::Result<Ran> {
        let packet = if packet.len() < SMALL_FRAME.len() { &SMALL_FRAME } else { packet };
        hook::run(self.program.as_fd(), packet, repeat, None)
    }

    /// The shortest frame of this type that a test run takes. Newer kernels want a whole IP header.
    pub fn shortest_frame(&self, protocol: [u8; 2]) -> usize {
        let mut frame = SMALL_FRAME;
        frame[..ETHERNET_HEADER].copy_from_slice(&with_type(protocol));
        let fits = |&end: &usize| hook::run(self.program.as_fd(), &frame[..end], 1, None).is_ok();
        (ETHERNET_HEADER..frame.len()).find(fits).unwrap_or(ETHERNET_HEADER)
    }

    /// The mean time of a repeat, and that in the kernel's run-time statistics if they are on.
    pub fn in_loop(&self, packet: &[u8], repeat: u32) -> io::Result<(u32, Option<f64>)> {
        let runs = || bpf::program_info(self.program.as_fd()).map(|info| Runs::of(&info));
        let (before, mean, after) = (runs()?, self.run(packet, repeat)?.nanoseconds, runs()?);
        let count = after.count.saturating_sub(before.count);
        let counted = after.nanoseconds.saturating_sub(before.nanoseconds) as f64 / count as f64;
        Ok((mean, (count > 0).then_some(counted)))
    }

    /// The longest frame that a test run takes. It splits a long one even for an XDP program that
    /// does not take fragments, and that no driver would give it to.
    pub fn longest_frame(&self, hook: Hook, takes_fragments: bool) -> io::Result<usize> {
        let is_linear = hook == Hook::Xdp && !takes_fragments;
        let measure = is_linear.then(|| load(hook, &RETURN_LENGTH)).transpose()?;
        let zeros = vec![0; LARGEST_FRAME];
        let fits = |length: usize| match &measure {
            Some(program) => hook::run(program.as_fd(), &zeros[..length], 1, None)
                .is_ok_and(|ran| ran.returned as usize == length),
            None => self.run(&zeros[..length], 1).is_ok(),
        };
        let (mut fitting, mut too_long) = (2 * ETHERNET_HEADER, LARGEST_FRAME);
        self.run(&zeros[..fitting], 1)?;
        while too_long - fitting > 1 {
            let middle = fitting.midpoint(too_long);
            if fits(middle) { fitting = middle } else { too_long = middle }
        }
        Ok(fitting)
    }
}

fn load(hook: Hook, code: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the strings and the instructions outlive the call, which returns a new descriptor.
    unsafe {
        bpf::new_fd(raw::bpf_prog_load(
            hook.kind(),
            c"perfbee_empty".as_ptr(),
            c"Dual BSD/GPL".as_ptr(),
            code.as_ptr().cast(),
            code.len() as _,
            std::ptr::null_mut(),
        ))
    }
}
