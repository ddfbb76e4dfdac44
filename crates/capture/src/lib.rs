//! Everything that talks to the kernel: events, rings, counters and BPF.
//!
//! A module uses only those in the groups before its own.

#![allow(unsafe_code)]

pub mod sys;

pub mod event;
pub mod loads;
pub mod object;
pub mod target;
pub mod verifier_log;

pub mod interpreter;
mod probe_event;
pub mod source;

pub mod bpf;
pub mod count;
pub mod counters;
pub mod offcpu;

pub mod record;

pub mod bench;
pub mod doctor;
