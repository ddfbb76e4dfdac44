//! The flags of `record` that are about BPF programs.

use capture::record::{Options, Source};

#[derive(clap::Args, Default, Clone)]
#[group(id = "bpf")]
pub struct Args {}

impl Args {
    pub fn source(&self, _options: &Options) -> anyhow::Result<Option<Box<dyn Source>>> {
        Ok(None)
    }
}
