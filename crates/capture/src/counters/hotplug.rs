//! Noticing that a CPU has come online. The events that were open on it stay frozen, without an
//! error, and must be opened again.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use perfdata::attr::{kind, software};
use perfdata::extension::{Notice, NoticeCode};

use crate::event::Spec;
use crate::sys::cpus;
use crate::sys::hotplug::{Heartbeat, Uevents};

pub struct Hotplug {
    announcements: Option<Uevents>,
    heartbeats: BTreeMap<u32, Heartbeat>,
    online: Vec<u32>,
}

pub fn notice(cpu: u32) -> Notice {
    let text = format!("CPU {cpu} came online, and its first moments were not counted");
    Notice::warning(NoticeCode::CpuHotplug, text)
}

pub fn clock() -> Spec {
    Spec::new("cpu-clock", kind::SOFTWARE, software::CPU_CLOCK)
}

impl Hotplug {
    pub fn watch() -> io::Result<Self> {
        let mut this = Self {
            announcements: Uevents::listen(),
            heartbeats: BTreeMap::new(),
            online: Vec::new(),
        };
        this.returned(true)?;
        Ok(this)
    }

    pub fn online(&self) -> &[u32] {
        &self.online
    }

    pub fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        self.announcements.as_ref().map(AsFd::as_fd)
    }

    /// The CPUs that came online since the last call. To make `certain` of them interrupts each.
    pub fn returned(&mut self, certain: bool) -> io::Result<Vec<u32>> {
        let announced = self.announcements.iter().any(|news| !news.onlined_cpus().is_empty());
        let online = cpus::online()?;
        if !certain && !announced && online == self.online {
            return Ok(Vec::new());
        }
        self.online = online;
        self.heartbeats.retain(|_, heartbeat| heartbeat.is_alive());
        let mut returned = Vec::new();
        for &cpu in &self.online {
            if !self.heartbeats.contains_key(&cpu)
                && let Ok(heartbeat) = Heartbeat::open(cpu, libc::CLOCK_MONOTONIC)
            {
                self.heartbeats.insert(cpu, heartbeat);
                returned.push(cpu);
            }
        }
        Ok(returned)
    }
}
