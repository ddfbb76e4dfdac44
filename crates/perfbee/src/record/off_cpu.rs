//! The flags of `record` that are about time off the CPU.

use std::time::Duration;

use capture::offcpu::{Method, OffCpu, Settings};
use capture::source::{Options, Source};
use capture::target::Scope;

use super::spans;
use crate::values::quantity;

/// A wait that can matter to one request has a stack of its own.
const TIMELINE_THRESHOLD: Duration = Duration::from_millis(1);

#[derive(clap::Args, Default, Clone)]
#[group(id = "off_cpu_flags")]
#[command(group = clap::ArgGroup::new("waits").args(["off_cpu", "timeline", "span"]).multiple(true))]
pub struct Args {
    /// Also record the time that threads spend blocked or waiting for a CPU
    #[arg(long)]
    off_cpu: bool,

    /// Keep every switch and wake-up, for critical paths. It implies --off-cpu and --wakers
    #[arg(long)]
    timeline: bool,

    /// Mark requests: func:PATH:FUNCTION, usdt:PATH:START:END or syscall:NAME. It may be repeated,
    /// and implies --timeline
    #[arg(long, value_name = "SPAN", value_parser = spans::parse)]
    span: Vec<spans::Span>,

    /// Count all spans, and keep the detail only of those this long: ms, or 50us, 2s
    #[arg(long, value_name = "TIME", requires = "span", value_parser = quantity::wait)]
    pub min_span: Option<Duration>,

    /// Waits this long are each a sample, and shorter ones are sampled: ms, or 50us, 2s
    /// [default: 10, or 1 with --timeline]
    #[arg(long, value_name = "TIME", requires = "waits", value_parser = quantity::wait)]
    off_cpu_thresh: Option<Duration>,

    /// Also record the thread or interrupt that ended each wait, with its stack
    #[arg(long, requires = "waits")]
    wakers: bool,

    /// How to reach a thread that resumes [default: auto]
    #[arg(long, value_name = "METHOD", requires = "waits")]
    off_cpu_capture: Option<Capture>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Capture {
    Auto,
    Tracepoint,
    Interrupt,
}

impl Args {
    pub fn has_timeline(&self) -> bool {
        self.timeline || !self.span.is_empty()
    }

    pub fn source(
        &self,
        options: &Options,
        scope: &Scope,
    ) -> anyhow::Result<Option<Box<dyn Source>>> {
        let timeline = self.has_timeline();
        if !self.off_cpu && !timeline {
            return Ok(None);
        }
        let threshold = if timeline { TIMELINE_THRESHOLD } else { Settings::default().threshold };
        let settings = Settings {
            threshold: self.off_cpu_thresh.unwrap_or(threshold),
            wakers: self.wakers || timeline,
            timeline,
            spans: spans::plans(&self.span, scope)?,
            method: match self.off_cpu_capture {
                None | Some(Capture::Auto) => None,
                Some(Capture::Tracepoint) => Some(Method::Tracepoint),
                Some(Capture::Interrupt) => Some(Method::Interrupt),
            },
        };
        Ok(Some(Box::new(OffCpu::new(&settings, options)?)))
    }
}
