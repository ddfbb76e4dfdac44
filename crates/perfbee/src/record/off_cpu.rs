//! The flags of `record` that are about time off the CPU.

use std::time::Duration;

use capture::offcpu::{Method, OffCpu, Settings};
use capture::source::{Options, Source};

use crate::values::quantity;

#[derive(clap::Args, Default, Clone)]
#[group(id = "off_cpu_flags")]
pub struct Args {
    /// Also record the time that threads spend blocked or waiting for a CPU
    #[arg(long)]
    off_cpu: bool,

    /// Waits this long are each a sample, and shorter ones are sampled: ms, or 50us, 2s [default: 10]
    #[arg(long, value_name = "TIME", requires = "off_cpu", value_parser = quantity::wait)]
    off_cpu_thresh: Option<Duration>,

    /// Also record the thread or interrupt that ended each wait, with its stack
    #[arg(long, requires = "off_cpu")]
    wakers: bool,

    /// How to reach a thread that resumes [default: auto]
    #[arg(long, value_name = "METHOD", requires = "off_cpu")]
    off_cpu_capture: Option<Capture>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Capture {
    Auto,
    Tracepoint,
    Interrupt,
}

impl Args {
    pub fn source(&self, options: &Options) -> anyhow::Result<Option<Box<dyn Source>>> {
        if !self.off_cpu {
            return Ok(None);
        }
        let settings = Settings {
            threshold: self.off_cpu_thresh.unwrap_or(Settings::default().threshold),
            wakers: self.wakers,
            method: match self.off_cpu_capture {
                None | Some(Capture::Auto) => None,
                Some(Capture::Tracepoint) => Some(Method::Tracepoint),
                Some(Capture::Interrupt) => Some(Method::Interrupt),
            },
        };
        Ok(Some(Box::new(OffCpu::new(&settings, options)?)))
    }
}
