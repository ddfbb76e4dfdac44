//! What a thread was waiting for, read from its stack.

use perfdata::extension::wait_flag;

use super::Kind;
use crate::{Profile, Recording, Row};

const PAGE_FAULTS: [&str; 4] =
    ["handle_mm_fault", "exc_page_fault", "do_user_addr_fault", "do_page_fault"];

/// Parts of the names of kernel functions. The one nearest to the top of the stack decides.
const KERNEL: [(&str, &[&str]); 7] = [
    (
        "lock",
        &[
            "futex",
            "mutex_lock",
            "rwsem",
            "rt_mutex",
            "rt_spin_lock",
            "down_read",
            "down_write",
            "__down",
            "flock",
            "fcntl_setlk",
            "do_lock_file_wait",
            "locks_lock",
            "semtimedop",
        ],
    ),
    ("pipe", &["pipe_read", "pipe_write", "pipe_wait", "wait_for_partner", "fifo_open"]),
    (
        "poll",
        &[
            "ep_poll",
            "epoll_wait",
            "epoll_pwait",
            "do_select",
            "do_poll",
            "sys_poll",
            "io_cqring_wait",
        ],
    ),
    (
        "sleep",
        &[
            "nanosleep",
            "nsleep",
            "sys_pause",
            "sigsuspend",
            "sigtimedwait",
            "msleep",
            "usleep_range",
        ],
    ),
    ("child", &["do_wait", "kernel_wait", "wait_for_vfork_done", "kernel_clone"]),
    (
        "network",
        &[
            "sk_wait",
            "sk_stream_wait",
            "skb_wait",
            "sock_",
            "tcp_",
            "udp_",
            "unix_",
            "inet_",
            "netlink_",
            "sys_accept",
            "sys_connect",
            "sys_recv",
            "sys_send",
            "rpc_wait",
        ],
    ),
    (
        "disk",
        &[
            "folio_wait",
            "wait_on_page",
            "wait_on_buffer",
            "submit_bio",
            "blk_",
            "jbd2_",
            "xlog_",
            "fsync",
            "balance_dirty_pages",
            "filemap_",
            "iomap_dio",
            "wb_wait_for_completion",
        ],
    ),
];

/// The same for libc's functions, since perf records no kernel frames.
const USER: [(&str, &[&str]); 6] = [
    ("lock", &["futex", "lll_lock", "pthread_mutex", "pthread_cond", "pthread_rwlock", "sem_wait"]),
    ("poll", &["epoll_wait", "epoll_pwait", "poll", "select"]),
    ("sleep", &["nanosleep", "usleep", "pause", "sigsuspend"]),
    ("child", &["wait4", "waitpid", "waitid"]),
    ("network", &["recv", "accept", "connect", "sendto", "sendmsg"]),
    ("disk", &["fsync", "fdatasync"]),
];

fn look_up(table: &[(&'static str, &[&str])], function: &str) -> Option<&'static str> {
    let found = table.iter().find(|(_, parts)| parts.iter().any(|part| function.contains(part)));
    found.map(|(reason, _)| *reason)
}

pub fn reason(recording: &Recording, profile: &Profile, row: &Row) -> &'static str {
    match recording.events().get(usize::from(row.event)).and_then(Kind::of) {
        Some(Kind::Runnable) if row.wait.has(wait_flag::QUOTA) => return "CPU quota",
        Some(Kind::Runnable) => return "run queue",
        Some(_) => {}
        None => return "running",
    }
    if row.wait.has(wait_flag::LOST | wait_flag::REST) {
        return crate::UNKNOWN;
    }
    let stack = super::site::own_stack(recording, profile.stack(row.stack));
    if stack.iter().any(|&at| recording.location(at).is_global_lock()) {
        return "GIL";
    }
    let is_user = |at: &&_| recording.location(**at).module.kind.is_user();
    let kernel = stack.iter().take_while(|at| !is_user(at)).count();
    let (table, frames) =
        if kernel == 0 { (&USER[..], &stack[..1]) } else { (&KERNEL[..], &stack[..kernel]) };
    let names: Vec<_> = frames.iter().filter_map(|&at| Some(&recording.symbol(at)?.name)).collect();
    if names.iter().any(|name| PAGE_FAULTS.iter().any(|part| name.contains(part))) {
        return "page fault";
    }
    let named = names.iter().find_map(|name| look_up(table, name));
    // io_uring counts its wait for any completion as I/O.
    if row.wait.has(wait_flag::IO) && named != Some("poll") {
        "disk"
    } else {
        named.unwrap_or("other")
    }
}
