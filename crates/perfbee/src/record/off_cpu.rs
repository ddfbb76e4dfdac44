//! The flags of `record` that are about time off the CPU.

use capture::record::{Options, Source};

#[derive(clap::Args, Default, Clone)]
#[group(id = "off_cpu")]
pub struct Args {}

impl Args {
    pub fn source(&self, _options: &Options) -> anyhow::Result<Option<Box<dyn Source>>> {
        Ok(None)
    }
}
