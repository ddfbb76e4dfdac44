//! How large the rings are.

use std::io;

use crate::source::Options;
use crate::sys::{Capabilities, Cause, Ring};

const SMALLEST_RING: usize = 16 << 10;

pub fn default_size(holds_stacks: bool, cpus: usize) -> usize {
    let (total, least, most) = match holds_stacks {
        true => (32 << 20, 2 << 20, 8 << 20),
        false => (16 << 20, 512 << 10, 4 << 20),
    };
    (total / cpus.next_power_of_two()).clamp(least, most)
}

/// Maps a ring for each CPU, halving a size that the user did not choose until they all fit.
/// `explain` gives the cause if not even an event on ourselves opens.
pub fn map_all(
    cpus: &[u32],
    online: &[u32],
    options: &Options,
    holds_stacks: bool,
    explain: impl Fn(&io::Error) -> Cause,
) -> Result<(Vec<Ring>, usize), Cause> {
    let wanted = options.ring_bytes.unwrap_or(default_size(holds_stacks, cpus.len()));
    let smallest = options.ring_bytes.unwrap_or(SMALLEST_RING.max(rustix::param::page_size()));
    // Sources map rings of their own, out of the same allowance.
    let mut must_leave_room = Capabilities::current().perfmon;
    let mut size = wanted;
    'sizes: loop {
        let mut rings = Vec::new();
        for &cpu in cpus {
            let owner = match Ring::open_owner(cpu, size, options.clockid) {
                Ok(owner) => owner,
                Err(_) if !online.contains(&cpu) => continue,
                Err(error) => return Err(explain(&error)),
            };
            match Ring::map(owner, cpu, size) {
                Ok(ring) => rings.push(ring),
                Err(_) if size > smallest => {
                    size /= 2;
                    continue 'sizes;
                }
                Err(error) => return Err(map_failure(&error, size, cpus.len())),
            }
        }
        if size == wanted || size == smallest || !std::mem::take(&mut must_leave_room) {
            return Ok((rings, size));
        }
        size /= 2;
    }
}

fn map_failure(error: &io::Error, size: usize, cpus: usize) -> Cause {
    let wanted = format!("a buffer of {} KiB on each of {cpus} CPUs", size >> 10);
    if error.raw_os_error() != Some(libc::EPERM) {
        return Cause::new(format!("the kernel has no room for {wanted}"), "use a smaller -m");
    }
    Cause::new(
        format!("{wanted} is more memory than you may lock"),
        "use a smaller -m, or raise `ulimit -l` or `sysctl kernel.perf_event_mlock_kb`",
    )
}
