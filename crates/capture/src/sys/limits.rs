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
