//! Our limits on descriptors and locked memory.

use rustix::process::{Resource, Rlimit};

use super::settings;

/// Descriptors for everything but the events.
const SPARE_DESCRIPTORS: u64 = 256;
pub const RAISED_LIMITS: [Resource; 2] = [Resource::Nofile, Resource::Memlock];

/// Raises our soft limits to the hard ones.
pub fn raise_limits() {
    for resource in RAISED_LIMITS {
        let maximum = rustix::process::getrlimit(resource).maximum;
        // If this fails, the open that meets the limit names it.
        let _ = rustix::process::setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}

/// Root may go past the hard limit, which thousands of threads call for. Returns whether so many
/// events are allowed now.
pub fn allow_events(count: usize) -> bool {
    let wanted = count as u64 + SPARE_DESCRIPTORS;
    let is_allowed =
        || rustix::process::getrlimit(Resource::Nofile).current.is_none_or(|limit| limit >= wanted);
    if !is_allowed() {
        let most = settings::sysctl("fs.nr_open").map(|most| most as u64);
        // If this is refused, the open that meets the limit names it.
        let _ =
            rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    }
    is_allowed()
}

/// Gives us as much locked memory as another process may have. Before Linux 5.11, BPF objects count
/// against it for the whole user, and loaders raise theirs.
pub fn match_locked_memory(pid: u32) {
    let mut theirs = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it changes nothing, and writes only `theirs`.
    unsafe { libc::prlimit(pid as i32, libc::RLIMIT_MEMLOCK, std::ptr::null(), &mut theirs) };
    let wanted = Some(theirs.rlim_cur).filter(|&limit| limit != libc::RLIM_INFINITY);
    let ours = rustix::process::getrlimit(Resource::Memlock).maximum;
    if ours.is_some_and(|ours| theirs.rlim_cur > ours) {
        // If this is refused, the load that meets the limit fails.
        let _ = rustix::process::setrlimit(
            Resource::Memlock,
            Rlimit { current: wanted, maximum: wanted },
        );
    }
}
