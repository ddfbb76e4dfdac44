//! Opens the source files that a process names, within its own root.

use std::fs::File;
use std::io::Read;

use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::scopes::Scopes;

const LARGEST_SOURCE: u64 = 4 << 20;
const MOST_SOURCES: usize = 64;

/// The last few that were read, by process and path.
#[derive(Default)]
pub struct Sources(FxHashMap<(u32, String), Option<Scopes>>);

impl Sources {
    /// `shares_root` lets our own files stand in for those of a process that is gone.
    pub fn scopes(&mut self, pid: u32, shares_root: bool, path: &str) -> Option<&Scopes> {
        if self.0.len() >= MOST_SOURCES {
            self.0.clear();
        }
        let scopes = self.0.entry((pid, path.to_owned())).or_insert_with(|| {
            let own = read(&format!("/proc/{pid}/root"), path);
            Some(Scopes::parse(&own.or_else(|| read(shares_root.then_some("/")?, path))?))
        });
        scopes.as_ref()
    }
}

fn read(root: &str, path: &str) -> Option<String> {
    path.starts_with('/').then_some(())?;
    let pin = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(root, pin, Mode::empty()).ok()?;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let handle = File::from(rustix::fs::openat2(root, path, pin, Mode::empty(), resolve).ok()?);
    // What the kernel makes up as it is read has no size.
    let size =
        handle.metadata().ok().filter(|it| it.is_file() && it.len() <= LARGEST_SOURCE)?.len();
    let mut bytes = Vec::new();
    binary::readable(&handle)?.take(size).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
