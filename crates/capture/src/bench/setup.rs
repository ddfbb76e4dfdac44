//! The programs to compare, the capture, and the thread that runs the one on the other.

use std::os::fd::AsFd;
use std::path::Path;

use libbpf_rs::libbpf_sys as raw;
use perfdata::extension::{Notice, NoticeCode};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::dispatcher::{self, Seat};
use super::dump::Contents;
use super::empty::Empty;
use super::hook::{Hook, Socket};
use super::instance::{Feed, Instance};
use super::json::Json;
use super::link_layer::{ETHERNET_HEADER, IPV4, IPV6};
use super::packets::{Census, Limits, Packets};
use super::pcap::CaptureFile;
use super::tally::{SlowPacket, Tally};
use super::undo::Undo;
use super::uses::Uses;
use crate::loads::{self, Request};
use crate::object::{LoadedObject, ObjectFile};
use crate::sys::Cause;

/// A program in an object, and what its maps start with.
pub struct Subject {
    pub file: ObjectFile,
    pub program: String,
    hook: Hook,
    contents: Contents,
}

impl Subject {
    /// Without a name, it takes the one packet program that no other tail-calls.
    pub fn new(file: ObjectFile, name: Option<&str>) -> Result<Self, Cause> {
        let path = file.path().display();
        let chosen = file.choose(name.map(String::from).as_slice())?;
        let mut found: Vec<_> =
            chosen.iter().filter_map(|it| Some((*it, Hook::of(it.kind)?))).collect();
        if found.iter().any(|it| !it.0.is_tail_called) {
            found.retain(|it| !it.0.is_tail_called);
        }
        match found[..] {
            [(program, hook)] => Ok(Self {
                program: program.name.clone(),
                hook,
                contents: Contents::default(),
                file,
            }),
            [] => {
                let what =
                    format!("{} in {path} is of section {}", chosen[0].name, chosen[0].section);
                Err(Cause::new(what, "only XDP, tc and socket-filter programs run on packets"))
            }
            _ => {
                let names: Vec<_> = found.iter().map(|it| it.0.name.as_str()).collect();
                let what = format!("{path} has the programs {}", names.join(", "));
                Err(Cause::new(what, "choose one with --prog"))
            }
        }
    }

    /// Adds an entry that a map is to start with. Returns false if the object has no such map.
    pub fn add_entry(&mut self, map: &str, entry: &Json) -> Result<bool, String> {
        self.contents.add(&mut self.file, map, entry)
    }

    pub fn load(&self) -> Result<LoadedObject, Cause> {
        self.file.load(&self.program)
    }
}

pub(super) struct Side {
    pub subject: Subject,
    pub tally: Tally,
    /// Without one, each pass takes a new load.
    pub undo: Option<Undo>,
    pub has_hidden_state: bool,
    /// The load that was looked at, until it is run.
    unused: Option<LoadedObject>,
    seat: Seat,
    feed: Feed,
    uses: Uses,
    /// The ways in which it may take other paths here than on a device.
    unlike_live: Vec<String>,
}

impl Side {
    fn new(mut subject: Subject, hook: Hook, cpu: usize) -> Result<Self, Cause> {
        let mut object = subject.load()?;
        let uses = Uses::of(&object);
        check_runnable(&object, &uses)?;
        let is_raw_socket = hook == Hook::Socket(Socket::Ethernet);
        // A second Ethernet header would shift these loads. A test run of tc has the packet just
        // as a raw socket does, and tc may do all that a socket filter may.
        if is_raw_socket && uses.loads_relative() {
            subject.file.change_kind(hook.kind(), Hook::Tc.kind());
            object = subject.load()?;
        }
        subject.contents.fill(&object, cpu)?;
        // This load's maps have other descriptors.
        let uses = Uses::of(&object);
        let doubles_header = is_raw_socket && !uses.loads_relative();
        let is_for_host = doubles_header || (hook != Hook::Xdp && uses.reads_packet_type());
        let (tally, undo, seat) = Default::default();
        Ok(Self {
            subject,
            tally,
            undo,
            has_hidden_state: uses.has_hidden_state(),
            unlike_live: uses.unlike_live(&object),
            unused: Some(object),
            seat,
            feed: Feed { doubles_header, is_for_host },
            uses,
        })
    }

    fn takes_fragments(&self) -> bool {
        let flags = self.unused.as_ref().map_or(0, |object| object.programs()[0].code.flags);
        flags & raw::BPF_F_XDP_HAS_FRAGS != 0
    }

    fn warning(&self, packets: &Packets) -> Option<Notice> {
        let mut unlike = self.unlike_live.clone();
        if self.feed.is_for_host && !self.feed.doubles_header {
            unlike.push(
                "unicast ran with a destination MAC of zeros, for pkt_type to be PACKET_HOST"
                    .into(),
            );
        }
        if packets.untagged > 0 && self.uses.needs_vlan_tag() {
            let count = packets.untagged;
            unlike.push(format!(
                "a test run has no VLAN metadata, so {count} tagged packets look untagged"
            ));
        }
        let (name, why) = (&self.subject.program, unlike.join("; "));
        let text = format!("{name} may take other paths on a device: {why}");
        (!unlike.is_empty()).then(|| Notice::warning(NoticeCode::BenchUnlikeLive, text))
    }
}

/// While it lives, the thread that made it stays on one CPU, whose per-CPU maps are then the state.
pub struct Bench {
    pub(super) hook: Hook,
    pub(super) sides: Vec<Side>,
    pub(super) packets: Packets,
    pub(super) empty: Empty,
    pub(super) notices: Vec<Notice>,
    pub(super) allowed_cpus: CpuSet,
    cpu: usize,
}

impl Bench {
    /// Takes one subject, or an old and a new one.
    pub fn new(subjects: Vec<Subject>, pcap: &Path, socket: Option<Socket>) -> Result<Self, Cause> {
        let file = CaptureFile::open(pcap)?;
        let mut hook = subjects.first().map_or(Hook::Xdp, |subject| subject.hook);
        if let Some(other) = subjects.iter().find(|subject| subject.hook != hook) {
            let kinds =
                format!("one program is {} and the other {}", hook.name(), other.hook.name());
            return Err(Cause::new(kinds, "compare two of one kind"));
        }
        let (allowed_cpus, cpu) =
            (sched_getaffinity(None).map_err(std::io::Error::from)?, sched_getcpu());
        match &mut hook {
            Hook::Socket(start) => *start = socket.unwrap_or(Socket::Ethernet),
            _ if socket.is_some() => {
                return Err(Cause::without_fix("--socket is for socket filters"));
            }
            _ => {}
        }
        let sides = subjects.into_iter().map(|subject| Side::new(subject, hook, cpu));
        let mut sides = sides.collect::<Result<Vec<_>, _>>()?;
        // What comes out of two programs can be compared only if the same goes in.
        if hook == Hook::Tc && sides.iter().any(|side| side.feed.is_for_host) {
            sides.iter_mut().for_each(|side| side.feed.is_for_host = true);
        }
        let empty = Empty::new(hook)?;
        let mut packets = Packets::new(file, hook, limits(hook, &sides, &empty)?)?;
        let mut notices: Vec<_> = sides.iter().filter_map(|side| side.warning(&packets)).collect();
        notices.dedup();
        notices.append(&mut packets.notices);
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).map_err(std::io::Error::from)?;
        Ok(Self { hook, sides, packets, empty, notices, allowed_cpus, cpu })
    }

    pub fn hook(&self) -> Hook {
        self.hook
    }

    pub fn census(&self) -> Census {
        self.packets.census
    }

    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    pub fn subject(&self, side: usize) -> &Subject {
        &self.sides[side].subject
    }

    pub fn tallies(&self) -> Vec<&Tally> {
        self.sides.iter().map(|side| &side.tally).collect()
    }

    pub fn slowest(&self, side: usize, count: usize) -> Vec<SlowPacket> {
        self.sides[side].tally.slowest(&self.packets.numbers, count)
    }

    /// A new load, with its maps filled.
    pub(super) fn load(&mut self, side: usize) -> Result<LoadedObject, Cause> {
        let Side { subject, unused, .. } = &mut self.sides[side];
        if let Some(object) = unused.take() {
            return Ok(object);
        }
        let object = subject.load()?;
        subject.contents.fill(&object, self.cpu).map(|()| object)
    }

    /// The same, and `seen` answers for each of its programs.
    pub fn load_through(
        &mut self,
        side: usize,
        seen: impl FnMut(Request<'_>),
    ) -> Result<LoadedObject, Cause> {
        let subject = &mut self.sides[side].subject;
        let lent = &mut *subject;
        let object = loads::of_call(move || lent.load(), seen)??;
        subject.contents.fill(&object, self.cpu).map(|()| object)
    }

    pub(super) fn ready(&mut self, side: usize, object: LoadedObject) -> Result<Instance, Cause> {
        if self.hook == Hook::Xdp {
            self.sides[side].seat.give_to(object.programs()[0].fd.as_fd());
        }
        Instance::new(object, self.sides[side].feed)
    }

    pub(super) fn instance(&mut self, side: usize) -> Result<Instance, Cause> {
        self.load(side).and_then(|object| self.ready(side, object))
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.allowed_cpus);
    }
}

/// The frames that every side can run.
fn limits(hook: Hook, sides: &[Side], empty: &Empty) -> Result<Limits, Cause> {
    let added = sides.iter().map(|side| usize::from(side.feed.doubles_header) * ETHERNET_HEADER);
    let (least, most) = (added.clone().min().unwrap_or(0), added.max().unwrap_or(0));
    Ok(Limits {
        shortest_ipv4: empty.shortest_frame(IPV4) - least,
        shortest_ipv6: empty.shortest_frame(IPV6) - least,
        longest: empty.longest_frame(hook, sides.iter().all(Side::takes_fragments))? - most,
    })
}

fn check_runnable(object: &LoadedObject, uses: &Uses) -> Result<(), Cause> {
    let code = &object.programs()[0].code;
    if code.kind == raw::BPF_PROG_TYPE_XDP
        && [raw::BPF_XDP_DEVMAP, raw::BPF_XDP_CPUMAP].contains(&code.expected_attach_type)
    {
        let what =
            format!("the kernel has no test run for {}, of section {}", code.name, code.section);
        return Err(Cause::new(what, "build it with SEC(\"xdp\")"));
    }
    if uses.changes_network() && dispatcher::leave_network().is_err() {
        let what = format!("{} could change the network, so it needs a namespace", code.name);
        return Err(Cause::new(what, "run as root"));
    }
    Ok(())
}
