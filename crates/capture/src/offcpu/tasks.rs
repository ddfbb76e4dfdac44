//! What both BPF objects need to find their tasks: see `offcpu_follow.h`.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use libbpf_rs::{Link, MapCore, MapFlags};

use super::skeleton::types::follow as Follow;
use crate::sys::{Cause, bpf};
use crate::target::{self, Scope};

/// Room for threads beyond those that the machine has at the start.
const SPARE_THREADS: u32 = 32_768;

pub fn table_size() -> u32 {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    SPARE_THREADS + load.split([' ', '/']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// How to follow `scope`, and the ids that it names.
pub fn targets(scope: &Scope) -> Result<(Follow, Vec<u64>), Cause> {
    let widened = |ids: &[u32]| ids.iter().map(|&id| u64::from(id)).collect();
    Ok(match scope {
        Scope::Command { pid } => (Follow::FOLLOW_COMMAND, widened(&[*pid])),
        Scope::Processes(pids) => (Follow::FOLLOW_PROCESSES, widened(pids)),
        Scope::Threads(tids) => (Follow::FOLLOW_THREADS, widened(tids)),
        Scope::Machine { cpus: Some(_), .. } => {
            let cause = "a blocked thread is on no CPU, so -C cannot select it";
            return Err(Cause::new(cause, "-a in place of -C"));
        }
        Scope::Machine { cgroups, .. } => match cgroup_ids(cgroups)? {
            ids if ids.is_empty() => (Follow::FOLLOW_ALL, ids),
            ids => (Follow::FOLLOW_CGROUPS, ids),
        },
    })
}

/// The same, within the machine, for the threads of one `user` if there is one.
pub fn targets_of_user(scope: &Scope, user: Option<u32>) -> Result<(Follow, Vec<u64>), Cause> {
    let all = targets(scope)?;
    Ok(user.map_or(all, |user| (Follow::FOLLOW_USER, vec![user.into()])))
}

fn cgroup_ids(folders: &[PathBuf]) -> io::Result<Vec<u64>> {
    let named = folders.iter().filter(|path| !path.as_os_str().is_empty());
    named.map(|path| Ok(fs::metadata(path)?.ino())).collect()
}

/// Has `iterator` adopt the tasks of `ids`. With `has_family` they are processes, and their
/// descendants are adopted too. The hooks that follow forks must be attached.
pub fn adopt(
    targets: &impl MapCore,
    iterator: Option<&Link>,
    ids: &[u64],
    has_family: bool,
) -> Result<(), Cause> {
    let adopt_ids = |ids: &mut dyn Iterator<Item = u64>| {
        for id in ids {
            targets.update(&id.to_ne_bytes(), &[1], MapFlags::ANY)?;
        }
        visit(iterator).map(drop)
    };
    if !has_family {
        return adopt_ids(&mut ids.iter().copied());
    }
    let named: Vec<u32> = ids.iter().map(|&id| id as u32).collect();
    target::follow_family(&named, |pids| adopt_ids(&mut pids.iter().map(|&pid| pid.into())))
}

/// Runs an iterator over every task, and returns what it wrote.
pub fn visit(iterator: Option<&Link>) -> Result<Vec<u8>, Cause> {
    Ok(iterator.map_or(Ok(Vec::new()), bpf::iterate)?)
}
