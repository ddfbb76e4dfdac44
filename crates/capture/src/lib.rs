//! Everything that talks to the kernel: events, rings, counters and BPF.

#![allow(unsafe_code)]

pub mod bpf;
pub mod cgroup;
pub mod counters;
pub mod cpus;
pub mod event;
pub mod memory;
mod netlink;
pub mod offcpu;
mod plain;
pub mod probe;
pub mod record;
pub mod target;
mod uevents;
