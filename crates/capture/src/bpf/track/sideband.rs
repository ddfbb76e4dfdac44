//! The kernel's records of code that comes and goes, from every CPU.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;

use perfdata::attr::{field, flag, kind, software};
use perfdata::{Attr, RawRecord, SampleId};
use rustix::thread::CapabilitySet;

use crate::sys::{Cause, PerfEvent, Ring, Watch, bpf, cpus, explain};

/// Of all the rings together, where locked memory has no limit. A program's life takes 300 bytes.
const ALL_RINGS_BYTES: usize = 2 << 20;
/// Of one ring, where the sample rings need the rest of a limit.
const MODEST_RING_BYTES: usize = 32 << 10;
/// With less room than this, a record may have been dropped.
const LONGEST_RECORD: usize = 640;

pub struct Notification {
    pub at: SampleId,
    kind: u32,
    body: Vec<u8>,
}

impl Notification {
    pub fn raw(&self) -> RawRecord<'_> {
        RawRecord { kind: self.kind, misc: 0, body: &self.body }
    }
}

pub struct Sideband {
    attr: Attr,
    ring_bytes: usize,
    rings: BTreeMap<u32, Ring>,
    /// Stamped after the last reading began. A record that precedes one may be unread still.
    held_back: Vec<Notification>,
}

pub struct Batch {
    /// In the order of their times.
    pub notifications: Vec<Notification>,
    /// A ring filled up, so that records after this time may be missing.
    pub full_since: Option<u64>,
}

impl Sideband {
    pub fn open(clockid: i32, epoll: BorrowedFd<'_>) -> Result<Self, Cause> {
        let attr = Attr {
            kind: kind::SOFTWARE,
            config: software::DUMMY,
            sample_type: field::TID | field::TIME | field::CPU,
            flags: flag::KSYMBOL
                | flag::BPF_EVENT
                | flag::SAMPLE_ID_ALL
                | flag::USE_CLOCKID
                | flag::WATERMARK
                | flag::EXCLUDE_KERNEL,
            wakeup: 1,
            clockid,
            ..Attr::default()
        };
        let online = cpus::online()?;
        let held = rustix::thread::capabilities(None);
        let ring_bytes =
            match held.is_ok_and(|held| held.effective.contains(CapabilitySet::IPC_LOCK)) {
                true => {
                    (ALL_RINGS_BYTES / online.len().next_power_of_two()).clamp(128 << 10, 512 << 10)
                }
                false => MODEST_RING_BYTES,
            };
        let mut sideband = Self { attr, ring_bytes, rings: BTreeMap::new(), held_back: Vec::new() };
        for cpu in online {
            sideband.watch(cpu, epoll)?;
        }
        Ok(sideband)
    }

    /// Opens the CPU's event, in place of one that died when the CPU went offline.
    pub fn watch(&mut self, cpu: u32, epoll: BorrowedFd<'_>) -> Result<(), Cause> {
        self.forget(|watched| watched == cpu);
        let open = || PerfEvent::open(&self.attr, Watch::Cpu(cpu), None);
        let mut failure = io::Error::from_raw_os_error(libc::ENOMEM);
        let page = rustix::param::page_size();
        for bytes in [self.ring_bytes, MODEST_RING_BYTES, page] {
            let event = match open() {
                Ok(event) => event,
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(()),
                Err(error) => return Err(explain::perf_open_failure(&error, &self.attr, None)),
            };
            match Ring::map(event, cpu, bytes.max(page)) {
                Ok(ring) => {
                    bpf::wake_on(epoll, ring.wake_fd())?;
                    self.rings.insert(cpu, ring);
                    return Ok(());
                }
                Err(error) => failure = error,
            }
        }
        let cause = format!("cannot map a ring within the limit on locked memory ({failure})");
        Err(Cause::new(cause, "run `ulimit -l unlimited`"))
    }

    /// Closes the events of the CPUs that have `left`.
    pub fn forget(&mut self, left: impl Fn(u32) -> bool) {
        for (_, mut ring) in self.rings.extract_if(.., |&cpu, _| left(cpu)) {
            read_ring(&mut ring, &self.attr, &mut self.held_back);
        }
    }

    pub fn watches(&self, cpu: u32) -> bool {
        self.rings.contains_key(&cpu)
    }

    /// Everything stamped up to `now`, which must be in the past.
    pub fn read(&mut self, now: u64) -> Batch {
        let mut notifications = std::mem::take(&mut self.held_back);
        let rings = self.rings.values_mut();
        let full_since =
            rings.filter_map(|ring| read_ring(ring, &self.attr, &mut notifications)).min();
        notifications.sort_by_key(|notification| notification.at.time);
        let due = notifications.partition_point(|notification| notification.at.time <= now);
        self.held_back = notifications.split_off(due);
        Batch { notifications, full_since }
    }
}

/// Returns the time from which the ring was too full, if it was. The kernel's own `LOST` record is
/// too late for that: it waits for the next record on the same CPU.
fn read_ring(ring: &mut Ring, attr: &Attr, out: &mut Vec<Notification>) -> Option<u64> {
    let mut bytes = Vec::new();
    if !ring.drain(&mut bytes) {
        return None;
    }
    let (mut used, mut last_sure) = (0, None);
    for raw in RawRecord::all(&bytes) {
        let had_room = used + LONGEST_RECORD <= ring.size;
        used += raw.size();
        let Ok(at) = SampleId::parse(raw.body, attr) else { continue };
        out.push(Notification { at, kind: raw.kind, body: raw.body.to_vec() });
        last_sure = if had_room { Some(at.time) } else { last_sure };
    }
    last_sure.filter(|_| ring.was_too_full_for(LONGEST_RECORD))
}
