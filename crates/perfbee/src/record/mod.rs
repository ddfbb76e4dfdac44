//! `perfbee record`.

pub mod bpf;
pub mod off_cpu;
pub mod target;

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`record` is not built yet")
}
