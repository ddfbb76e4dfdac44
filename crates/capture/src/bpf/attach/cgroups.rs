//! Programs on cgroups, with or without a link.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;

use libbpf_rs::libbpf_sys as raw;
use rustc_hash::FxHashSet;

use super::{Found, query};
use crate::sys::bpf::text;
use crate::sys::cgroup::Hierarchy;

/// The hooks of each kind of program.
const HOOKS: [(u32, &[u32]); 8] = [
    (raw::BPF_PROG_TYPE_CGROUP_SKB, &[raw::BPF_CGROUP_INET_INGRESS, raw::BPF_CGROUP_INET_EGRESS]),
    (
        raw::BPF_PROG_TYPE_CGROUP_SOCK,
        &[
            raw::BPF_CGROUP_INET_SOCK_CREATE,
            raw::BPF_CGROUP_INET_SOCK_RELEASE,
            raw::BPF_CGROUP_INET4_POST_BIND,
            raw::BPF_CGROUP_INET6_POST_BIND,
        ],
    ),
    (
        raw::BPF_PROG_TYPE_CGROUP_SOCK_ADDR,
        &[
            raw::BPF_CGROUP_INET4_BIND,
            raw::BPF_CGROUP_INET6_BIND,
            raw::BPF_CGROUP_INET4_CONNECT,
            raw::BPF_CGROUP_INET6_CONNECT,
            raw::BPF_CGROUP_UNIX_CONNECT,
            raw::BPF_CGROUP_UDP4_SENDMSG,
            raw::BPF_CGROUP_UDP6_SENDMSG,
            raw::BPF_CGROUP_UNIX_SENDMSG,
            raw::BPF_CGROUP_UDP4_RECVMSG,
            raw::BPF_CGROUP_UDP6_RECVMSG,
            raw::BPF_CGROUP_UNIX_RECVMSG,
            raw::BPF_CGROUP_INET4_GETPEERNAME,
            raw::BPF_CGROUP_INET6_GETPEERNAME,
            raw::BPF_CGROUP_UNIX_GETPEERNAME,
            raw::BPF_CGROUP_INET4_GETSOCKNAME,
            raw::BPF_CGROUP_INET6_GETSOCKNAME,
            raw::BPF_CGROUP_UNIX_GETSOCKNAME,
        ],
    ),
    (raw::BPF_PROG_TYPE_CGROUP_SOCKOPT, &[raw::BPF_CGROUP_GETSOCKOPT, raw::BPF_CGROUP_SETSOCKOPT]),
    (raw::BPF_PROG_TYPE_SOCK_OPS, &[raw::BPF_CGROUP_SOCK_OPS]),
    (raw::BPF_PROG_TYPE_CGROUP_DEVICE, &[raw::BPF_CGROUP_DEVICE]),
    (raw::BPF_PROG_TYPE_CGROUP_SYSCTL, &[raw::BPF_CGROUP_SYSCTL]),
    (raw::BPF_PROG_TYPE_LSM, &[raw::BPF_LSM_CGROUP]),
];

pub fn scan(kinds: &FxHashSet<u32>, found: &mut Found) {
    let loaded = HOOKS.iter().filter(|(kind, _)| kinds.contains(kind));
    let hooks: Vec<u32> = loaded.flat_map(|(_, hooks)| *hooks).copied().collect();
    if hooks.is_empty() {
        return;
    }
    for cgroup in Hierarchy::find().map(|hierarchy| hierarchy.walk()).unwrap_or_default() {
        let Ok(folder) = File::open(&cgroup.path) else { continue };
        for &hook in &hooks {
            for program in query(folder.as_raw_fd(), hook) {
                found.add(program, &hook_name(hook), &cgroup.name);
            }
        }
    }
}

/// Such as `cgroup/inet4_connect`.
pub fn hook_name(hook: u32) -> String {
    // SAFETY: it returns null or a static C string.
    let name = unsafe {
        let name = raw::libbpf_bpf_attach_type_str(hook);
        if name.is_null() { c"unknown" } else { CStr::from_ptr(name) }
    };
    let name = text(name.to_bytes());
    format!("cgroup/{}", name.trim_start_matches("cgroup_").trim_end_matches("_cgroup"))
}
