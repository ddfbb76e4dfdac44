//! The copy at the end of each `bpf()` call, attached only while programs are being loaded. It
//! slows every system call of the machine, which a workload that loads nothing must not pay for.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use crate::sys::bpf;

/// How long it outlasts the last load. That doubles whenever it proves too short.
const FIRST_LINGER: Duration = Duration::from_secs(5);
const LONGEST_LINGER: Duration = Duration::from_secs(320);

pub struct OnDemandHook {
    program: OwnedFd,
    link: Option<OwnedFd>,
    last_load: Instant,
    linger: Duration,
}

impl OnDemandHook {
    pub fn new(program: OwnedFd) -> Self {
        Self { program, link: None, last_load: Instant::now(), linger: FIRST_LINGER }
    }

    /// If the kernel refuses, the programs that this would have copied are counted as missed.
    pub fn attach(&mut self) {
        self.link = self.link.take().or_else(|| bpf::attach(&self.program).ok());
        self.saw_load();
    }

    pub fn saw_load(&mut self) {
        self.last_load = Instant::now();
    }

    pub fn detach_if_idle(&mut self) {
        if self.last_load.elapsed() >= self.linger && self.link.take().is_some() {
            self.linger = LONGEST_LINGER.min(self.linger * 2);
        }
    }
}
