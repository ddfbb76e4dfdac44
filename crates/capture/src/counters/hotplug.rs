//! Noticing that a CPU has come online. The events that were open on it stay frozen, without an
//! error, and must be opened again.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use perfdata::attr::{kind, software};
use perfdata::extension::Notice;

use super::counting;
use crate::cpus;
use crate::event::{PerfEvent, Spec, Watch};

pub struct Hotplug {
    /// A sandbox may refuse this, or pass on no announcements.
    announcements: Option<OwnedFd>,
    /// A clock on each CPU, which freezes with the other events.
    clocks: BTreeMap<u32, PerfEvent>,
    online: Vec<u32>,
}

pub fn notice(cpu: u32) -> Notice {
    let text = format!("CPU {cpu} came online, and its first moments were not counted");
    Notice::warning("cpu-hotplug", text)
}

pub fn clock() -> Spec {
    Spec::new("cpu-clock", kind::SOFTWARE, software::CPU_CLOCK)
}

impl Hotplug {
    pub fn watch() -> io::Result<Self> {
        let mut this =
            Self { announcements: listen(), clocks: BTreeMap::new(), online: Vec::new() };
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
        let (announced, online) = (self.was_announced(), cpus::online()?);
        if !certain && !announced && online == self.online {
            return Ok(Vec::new());
        }
        self.online = online;
        self.clocks.retain(|_, clock| {
            let time = || clock.read().map_or(0, |count| count.value);
            let before = time();
            time() > before
        });
        let mut returned = Vec::new();
        for &cpu in &self.online {
            if !self.clocks.contains_key(&cpu)
                && let Ok(clock) = PerfEvent::open(&counting(&clock()), Watch::Cpu(cpu), None)
            {
                self.clocks.insert(cpu, clock);
                returned.push(cpu);
            }
        }
        Ok(returned)
    }

    fn was_announced(&self) -> bool {
        let Some(socket) = &self.announcements else { return false };
        let (mut message, mut came) = ([0; 64], false);
        loop {
            match rustix::io::read(socket, &mut message) {
                Ok(len) => came |= message[..len].starts_with(b"online@/devices/system/cpu/"),
                Err(rustix::io::Errno::NOBUFS) => came = true,
                Err(_) => return came,
            }
        }
    }
}

fn listen() -> Option<OwnedFd> {
    const KERNEL_GROUP: u32 = 1;
    let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the socket is new, so it is ours. An address of zeros is valid, and `bind` reads only
    // as much as its size.
    unsafe {
        let fd = libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_KOBJECT_UEVENT);
        let socket = (fd >= 0).then(|| OwnedFd::from_raw_fd(fd))?;
        let mut address: libc::sockaddr_nl = std::mem::zeroed();
        (address.nl_family, address.nl_groups) = (libc::AF_NETLINK as u16, KERNEL_GROUP);
        let bound = libc::bind(fd, (&raw const address).cast(), size_of_val(&address) as u32);
        (bound == 0).then_some(socket)
    }
}
