//! Tests of the binary on synthetic recordings. They need no root and nothing of the kernel, so
//! only the host runs them.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod bpf;
mod damage;
mod diff;
mod export;
mod hybrid;
mod manual;
mod python;
mod quiet;
mod replay;
mod report;
mod report_layouts;
mod script;
mod spans;
mod stacks;
mod stdin;
mod symbols;
mod values;
mod versions;
mod views;
mod waits;

use common::Scratch;
use synthetic::Synthetic;

fn example() -> Scratch {
    Scratch::with(&Synthetic::example())
}
