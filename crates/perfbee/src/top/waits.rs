//! Waits cost something at every context switch, so `top` records none until they are looked at.

use std::fmt::Display;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use analysis::Notice;
use capture::offcpu::{OffCpu, Settings};
use capture::source::{Options, Sink, Source, SourceError};
use capture::target::Scope;
use perfdata::{Event, Extension, Features};

pub struct WaitsOnDemand {
    source: OffCpu,
    wanted: Arc<AtomicBool>,
    /// What to follow, until that has been tried.
    scope: Option<Scope>,
    is_running: bool,
}

impl WaitsOnDemand {
    pub fn new(options: &Options, wanted: Arc<AtomicBool>) -> Result<Self, capture::sys::Cause> {
        let source = OffCpu::new(&Settings::default(), options)?;
        Ok(Self { source, wanted, scope: None, is_running: false })
    }

    fn begin(&mut self, sink: &mut Sink) {
        match self.scope.take().map(|scope| self.source.start(&scope, sink)) {
            Some(Ok(())) => self.is_running = true,
            Some(Err(error)) => sink.records.extension(&Extension::Notice(unavailable(&error))),
            None => {}
        }
    }
}

pub fn unavailable(error: &dyn Display) -> Notice {
    Notice::note(analysis::NoticeCode::OffCpuUnavailable, error.to_string())
}

impl Source for WaitsOnDemand {
    fn events(&self) -> Vec<Event> {
        self.source.events()
    }

    fn wake_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.source.wake_fds()
    }

    fn start(&mut self, scope: &Scope, sink: &mut Sink) -> Result<(), SourceError> {
        self.scope = Some(scope.clone());
        // A command's descendants can be followed only from its start.
        if matches!(scope, Scope::Command { .. }) {
            self.begin(sink);
        }
        Ok(())
    }

    fn drain(&mut self, sink: &mut Sink) -> Result<(), SourceError> {
        if self.wanted.load(Ordering::Relaxed) {
            self.begin(sink);
        }
        if self.is_running { self.source.drain(sink) } else { Ok(()) }
    }

    fn finish(&mut self, sink: &mut Sink, features: &mut Features) -> Result<(), SourceError> {
        if self.is_running { self.source.finish(sink, features) } else { Ok(()) }
    }
}
