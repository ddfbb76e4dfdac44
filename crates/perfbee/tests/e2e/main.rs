//! End-to-end tests: the real binary on the real kernel. One program, so that a guest runs the
//! same tests as the host.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;
#[macro_use]
mod support;

mod annotate;
mod bench;
mod bpf;
mod count;
mod destinations;
mod diff;
mod events;
mod export;
mod guides;
mod machines;
mod offcpu;
mod packages;
mod python;
mod reading;
mod record;
mod serve;
mod stacks;
mod stat;
mod symbols;
mod terminal;
mod values;
mod verify;
