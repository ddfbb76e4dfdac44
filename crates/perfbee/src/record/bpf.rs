//! The flags of `record` that are about BPF programs.

use capture::bpf::{BpfSource, Mode};
use capture::source::{Options, Source};

#[derive(clap::Args, Default, Clone)]
#[group(id = "bpf")]
pub struct Args {
    #[command(flatten)]
    capture: CaptureArgs,

    /// Save the kernel's count and time of each BPF program's runs; this slows each run a little
    #[arg(long)]
    pub bpf_stats: bool,
}

#[derive(clap::Args, Default, Clone)]
pub struct CaptureArgs {
    /// How to capture BPF programs that are loaded during the recording
    #[arg(long, value_enum, value_name = "MODE", default_value_t)]
    bpf_capture: Capture,
}

#[derive(clap::ValueEnum, Default, Clone, Copy)]
enum Capture {
    /// Ask the kernel for each program, and copy it with fentry where that is allowed
    #[default]
    Auto,
    /// Only ask the kernel; attach nothing
    User,
    /// Miss no bpf() load, at a small cost to every system call
    Exact,
}

impl Args {
    pub fn source(&self, options: &Options) -> anyhow::Result<Option<Box<dyn Source>>> {
        Ok(Some(Box::new(self.capture.source(self.bpf_stats, options)?)))
    }
}

impl CaptureArgs {
    pub fn source(&self, with_stats: bool, options: &Options) -> anyhow::Result<BpfSource> {
        let mode = match self.bpf_capture {
            Capture::Auto => Mode::Auto,
            Capture::User => Mode::User,
            Capture::Exact => Mode::Exact,
        };
        Ok(BpfSource::new(mode, with_stats, options)?)
    }
}
