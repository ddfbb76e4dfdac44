//! The recorder's source of waits.

use std::os::fd::BorrowedFd;

use perfdata::{Event, Features};

use super::follower::Follower;
use super::programs::Programs;
use super::relatives::Relatives;
use super::{Settings, samples, tasks};
use crate::source::{Activity, Options, Sink, Source, SourceError};
use crate::sys::Cause;
use crate::target::Scope;

const CANNOT: &str = "cannot record off-CPU time";

/// Its BPF programs are loaded from `start` to `finish`, after which it may start again.
pub struct OffCpu {
    settings: Settings,
    options: Options,
    follower: Option<Follower>,
    /// Only where events are turned on and off.
    relatives: Option<Relatives>,
    /// Loaded while events are off, since the verifier would make them come on late.
    ready: Option<Programs>,
}

impl OffCpu {
    pub fn new(settings: &Settings, options: &Options) -> Result<Self, Cause> {
        if options.clockid != libc::CLOCK_MONOTONIC {
            let error = Cause::new("waits are timed by the monotonic clock", "-k monotonic");
            return Err(error.context(CANNOT));
        }
        let (settings, options) = (settings.clone(), options.clone());
        Ok(Self { settings, options, follower: None, relatives: None, ready: None })
    }

    fn programs(&mut self, sink: &Sink) -> Result<Programs, Cause> {
        let load = || Programs::load(&self.settings, &self.options, sink.interpreters.as_ref());
        self.ready.take().map_or_else(load, Ok).map_err(|error| error.context(CANNOT))
    }

    fn follow(&mut self, scope: &Scope, sink: &mut Sink) -> Result<(), SourceError> {
        let programs = self.programs(sink)?;
        let started = Follower::start(programs, &self.settings, &self.options, scope, sink);
        self.follower = Some(started.map_err(|error| error.context(CANNOT))?);
        Ok(())
    }

    fn let_go(&mut self, sink: &mut Sink) -> Result<(), SourceError> {
        Ok(self.follower.take().map_or(Ok(()), |follower| follower.finish(sink))?)
    }

    /// Writes the long waits that are going on as far as they have come. The rest of each follows
    /// when it ends, or at the next cut.
    pub fn cut(&mut self, sink: &mut Sink) -> Result<(), Cause> {
        self.follower.as_mut().map_or(Ok(()), |follower| follower.cut(false, sink))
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
        self.relatives = self.options.gate.map(|_| Relatives::of(scope, self.options.inherit));
        if !self.options.starts_off() {
            return self.follow(scope, sink);
        }
        tasks::targets(scope).map_err(|error| error.context(CANNOT))?;
        self.ready = Some(self.programs(sink)?);
        Ok(())
    }

    fn drain(&mut self, sink: &mut Sink) -> Result<(), SourceError> {
        match &mut self.follower {
            Some(follower) => follower.drain(sink)?,
            None if self.options.gate.is_some_and(|gate| !gate.opens_once) => {
                self.ready = Some(self.programs(sink)?);
            }
            None => {}
        }
        Ok(())
    }

    fn follow_up(&mut self, activity: &Activity, _: &mut Sink, _: &mut Features) {
        self.relatives.iter_mut().for_each(|relatives| relatives.follow(activity));
    }

    fn turn(&mut self, on: bool, sink: &mut Sink) -> Result<(), SourceError> {
        match self.relatives.as_ref().filter(|_| on) {
            Some(relatives) => self.follow(&relatives.scope(), sink),
            None => self.let_go(sink),
        }
    }

    fn end_file(&mut self, sink: &mut Sink) -> Result<(), SourceError> {
        Ok(self.follower.as_mut().map_or(Ok(()), |follower| follower.cut(true, sink))?)
    }

    fn finish(&mut self, sink: &mut Sink, _: &mut Features) -> Result<(), SourceError> {
        self.let_go(sink)
    }
}
