//! The recorder's source of waits.

use std::os::fd::BorrowedFd;

use perfdata::{Event, Features};

use super::follower::Follower;
use super::{Settings, samples};
use crate::source::{Options, Sink, Source, SourceError};
use crate::sys::Cause;
use crate::target::Scope;

const CANNOT: &str = "cannot record off-CPU time";

/// Its BPF programs are loaded from `start` to `finish`, after which it may start again.
pub struct OffCpu {
    settings: Settings,
    options: Options,
    follower: Option<Follower>,
}

impl OffCpu {
    pub fn new(settings: &Settings, options: &Options) -> Result<Self, Cause> {
        if options.clockid != libc::CLOCK_MONOTONIC {
            let error = Cause::new("waits are timed by the monotonic clock", "-k monotonic");
            return Err(error.context(CANNOT));
        }
        Ok(Self { settings: settings.clone(), options: options.clone(), follower: None })
    }

    /// Writes the long waits that are going on as far as they have come. The rest of each follows
    /// when it ends, or at the next cut.
    pub fn cut(&mut self, sink: &mut Sink) -> Result<(), Cause> {
        self.follower.as_mut().map_or(Ok(()), |follower| follower.cut(sink))
    }
}

impl Source for OffCpu {
    fn events(&self) -> Vec<Event> {
        samples::events(&self.options, self.settings.wakers)
    }

    fn wake_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.follower.iter().flat_map(Follower::wake_fds).collect()
    }

    fn start(&mut self, scope: &Scope, sink: &mut Sink) -> Result<(), SourceError> {
        let started = Follower::start(&self.settings, &self.options, scope, sink);
        self.follower = Some(started.map_err(|error| error.context(CANNOT))?);
        Ok(())
    }

    fn drain(&mut self, sink: &mut Sink) -> Result<(), SourceError> {
        Ok(self.follower.as_mut().map_or(Ok(()), |follower| follower.drain(sink))?)
    }

    fn finish(&mut self, sink: &mut Sink, _: &mut Features) -> Result<(), SourceError> {
        Ok(self.follower.take().map_or(Ok(()), |follower| follower.finish(sink))?)
    }
}
