//! Writing waits, wakers and preemptors as perf samples.

use perfdata::attr::{field, flag, kind, software};
use perfdata::extension::wait_flag::{self, COOKIE_SHIFT};
use perfdata::extension::{
    BLOCKED_EVENT, PREEMPTOR_EVENT, RUNNABLE_EVENT, UNSEEN_TASK, WAKER_EVENT,
};
use perfdata::record::{Comm, Ksymbol, misc};
use perfdata::sample::context;
use perfdata::{Attr, Event, Sample, SampleId, Words};
use rustc_hash::{FxHashMap, FxHashSet};

use super::messages::{BLOCKED, Identity, RUNNABLE, StackMessage, Stacks, register};
use super::programs::stack_limit;
use super::skeleton::types::held_by as HeldBy;
use crate::source::{CallGraph, Options, Sink};
use crate::sys::cgroup::Hierarchy;

const FIRST_ID: u64 = 0x0ffc_0000_0000_0000;
/// Indexes of the events, after `BLOCKED` and `RUNNABLE`.
const PREEMPTOR: usize = 2;
const WAKER: usize = 3;

/// Made-up kernel symbols, so that perf too has a name for time without a stack.
const PLACEHOLDERS: [(u64, u64, &str); 2] = [
    (wait_flag::LOST, 0xffff_ffff_ffff_e000, "[lost]"),
    (wait_flag::REST, 0xffff_ffff_ffff_e100, "[short waits]"),
];

const MOST_NAMES: usize = 1 << 16;

pub struct Wait<'a> {
    /// `BLOCKED` or `RUNNABLE`.
    pub state: usize,
    pub at: SampleId,
    pub cgroup: u64,
    pub period: u64,
    pub length: u64,
    /// Flags and cookie.
    pub addr: u64,
    pub stacks: Stacks<'a>,
}

pub struct Samples {
    events: Vec<Event>,
    /// The names that were last written for wakers and preemptors, which may be any thread.
    names: FxHashMap<u32, (u32, [u8; 16])>,
    cgroups: FxHashSet<u64>,
    unnamed_cgroups: Vec<u64>,
    named_placeholders: u64,
    preemptors: u64,
}

fn bytes_of(words: impl IntoIterator<Item = u64>) -> impl Iterator<Item = u8> {
    words.into_iter().flat_map(u64::to_le_bytes)
}

pub fn events(options: &Options, wakers: bool) -> Vec<Event> {
    let common = field::IDENTIFIER | field::IP | field::TID | field::TIME | field::CPU;
    let plain = Attr {
        kind: kind::SOFTWARE,
        config: software::DUMMY,
        sample_period: 1,
        sample_type: common | field::ADDR | field::PERIOD | field::CALLCHAIN,
        flags: flag::SAMPLE_ID_ALL | flag::USE_CLOCKID,
        clockid: options.clockid,
        ..Attr::default()
    };
    let mut stacked = Attr { sample_type: plain.sample_type | field::WEIGHT, ..plain };
    if options.call_graph != CallGraph::Whole {
        stacked.sample_type |= field::STACK_USER;
        stacked.sample_stack_user = stack_limit(options.call_graph);
    }
    if matches!(options.call_graph, CallGraph::Dwarf { .. }) {
        stacked.sample_type |= field::REGS_USER;
        stacked.sample_regs_user = register::SAMPLED;
    }
    if options.all_cgroups {
        stacked.sample_type |= field::CGROUP;
    }
    let preemptor = Attr { sample_type: plain.sample_type | field::CGROUP, ..plain };
    let events = [
        (BLOCKED_EVENT, stacked),
        (RUNNABLE_EVENT, stacked),
        (PREEMPTOR_EVENT, preemptor),
        (WAKER_EVENT, stacked),
    ];
    let events = events.into_iter().take(WAKER + usize::from(wakers)).zip(FIRST_ID..);
    events.map(|((name, attr), id)| Event { name: name.into(), attr, ids: vec![id] }).collect()
}

impl Samples {
    pub fn new(options: &Options, wakers: bool) -> Self {
        Self {
            events: events(options, wakers),
            names: FxHashMap::default(),
            cgroups: FxHashSet::default(),
            unnamed_cgroups: Vec::new(),
            named_placeholders: 0,
            preemptors: 0,
        }
    }

    pub fn waker(&mut self, message: &StackMessage, stacks: Stacks<'_>, sink: &mut Sink) {
        let StackMessage { who, time, cpu, cookie, .. } = *message;
        let at = self.introduce(&who, SampleId { time, cpu, ..SampleId::default() }, sink);
        let (addr, cgroup) = (cookie << COOKIE_SHIFT, who.cgroup);
        let sample = Sample { addr, period: 1, cgroup, ..located(at) };
        self.write(WAKER, sample, stacks, sink);
    }

    pub fn message(&mut self, message: &StackMessage, stacks: Stacks<'_>, sink: &mut Sink) {
        let StackMessage { who, time, cpu, .. } = *message;
        let at = SampleId { pid: who.pid, tid: who.tid, time, cpu };
        let (cgroup, flags) = (who.cgroup, u64::from(message.flags));
        let cookie = message.cookie << COOKIE_SHIFT;
        // In this order, a reader knows when the sleep ended.
        for state in [RUNNABLE, BLOCKED] {
            let (period, length) = (message.period[state], message.length[state]);
            if period == 0 {
                continue;
            }
            let addr = match state {
                BLOCKED => cookie | flags & (wait_flag::IO | wait_flag::CUT),
                _ => self.preemptor(message, at, sink) | runnable_flags(flags, message.length),
            };
            self.wait(&Wait { state, at, cgroup, period, length, addr, stacks }, sink);
        }
    }

    /// Returns what the wait's ADDR says of it.
    fn preemptor(&mut self, message: &StackMessage, at: SampleId, sink: &mut Sink) -> u64 {
        match HeldBy(message.held_by.into()) {
            HeldBy::HELD_BY_THREAD => {}
            HeldBy::HELD_BY_IDLE => return wait_flag::IDLE,
            _ => return 0,
        }
        self.preemptors += 1;
        let (addr, cgroup) = (self.preemptors << COOKIE_SHIFT, message.holder.cgroup);
        if self.cgroups.len() > MOST_NAMES {
            self.cgroups.clear();
        }
        if self.cgroups.insert(cgroup) {
            self.unnamed_cgroups.push(cgroup);
        }
        let at = self.introduce(&message.holder, at, sink);
        self.write(
            PREEMPTOR,
            Sample { addr, period: 1, cgroup, ..located(at) },
            Stacks::default(),
            sink,
        );
        addr
    }

    /// Names a thread that the recording may know nothing else of.
    fn introduce(&mut self, who: &Identity, at: SampleId, sink: &mut Sink) -> SampleId {
        // Ids of 0 are the idle task's, and those of tasks that have exited or are outside our
        // pid namespace.
        let is_hidden = who.tid == 0 && !who.name().starts_with(b"swapper/");
        let (pid, tid) = if is_hidden { (UNSEEN_TASK, UNSEEN_TASK) } else { (who.pid, who.tid) };
        let at = SampleId { pid, tid, ..at };
        if self.names.len() > MOST_NAMES {
            self.names.clear();
        }
        let is_new = self.names.insert(tid, (pid, who.comm)) != Some((pid, who.comm));
        if is_hidden || (is_new && tid != 0) {
            sink.records.comm(&Comm { pid, tid, name: who.name(), exec: false }, at);
        }
        at
    }

    /// Writes the paths of the preemptors' cgroups.
    pub fn name_cgroups(&mut self, sink: &mut Sink) {
        if self.unnamed_cgroups.is_empty() {
            return;
        }
        for cgroup in Hierarchy::find().map(|hierarchy| hierarchy.walk()).unwrap_or_default() {
            if self.unnamed_cgroups.contains(&cgroup.id) {
                sink.records.cgroup(cgroup.id, cgroup.name.as_bytes(), SampleId::default());
            }
        }
        self.unnamed_cgroups.clear();
    }

    /// A wait that is `LOST` or the `REST` gets a frame that says so.
    pub fn wait(&mut self, wait: &Wait<'_>, sink: &mut Sink) {
        let Wait { period, length: weight, addr, cgroup, .. } = *wait;
        let sample = Sample { period, weight, addr, cgroup, ..located(wait.at) };
        let Some(&(bit, address, name)) = PLACEHOLDERS.iter().find(|(bit, ..)| addr & bit != 0)
        else {
            return self.write(wait.state, sample, wait.stacks, sink);
        };
        if self.named_placeholders & bit == 0 {
            self.named_placeholders |= bit;
            let symbol =
                Ksymbol { address, len: 16, kind: 2, unregister: false, name: name.as_bytes() };
            sink.records.ksymbol(&symbol, SampleId::default());
        }
        let stacks = Stacks { kernel: &address.to_le_bytes(), ..Stacks::default() };
        self.write(wait.state, sample, stacks, sink);
    }

    fn write(&self, event: usize, sample: Sample<'_>, stacks: Stacks<'_>, sink: &mut Sink) {
        let Some(Event { attr, ids, .. }) = self.events.get(event) else { return };
        let mut chain = Vec::with_capacity(stacks.kernel.len() + stacks.user.len() + 24);
        if !stacks.kernel.is_empty() {
            chain.extend(bytes_of([context::KERNEL]));
            chain.extend_from_slice(stacks.kernel);
        }
        let (mut regs_abi, mut user_regs, mut top) = (0, Vec::new(), Vec::new());
        let mut user_stack = stacks.memory;
        let user_ip = stacks.registers.map_or(0, |registers| registers[register::IP]);
        if let Some(registers) = stacks.registers {
            if attr.samples(field::REGS_USER) && !stacks.memory.is_empty() {
                regs_abi = abi(registers);
                user_regs.extend(bytes_of(register::sampled().map(|index| registers[index])));
            } else {
                chain.extend(bytes_of([context::USER, user_ip]));
                chain.extend_from_slice(stacks.user.get(8..).unwrap_or_default());
                if !stacks.memory.is_empty() && !register::is_32_bit(registers) {
                    top.extend(bytes_of([register::FRAME_MASK]));
                    top.extend(bytes_of(register::FRAME.map(|index| registers[index])));
                    top.extend_from_slice(stacks.memory);
                }
                user_stack = &top;
            }
        }
        let kernel_ip = stacks.kernel.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
        let sample = Sample {
            id: ids[0],
            ip: kernel_ip.unwrap_or(user_ip),
            callchain: Words::new(&chain),
            regs_abi,
            user_regs: Words::new(&user_regs),
            user_stack,
            ..sample
        };
        let mode = if kernel_ip.is_some() { misc::KERNEL } else { misc::USER };
        let Some((registers, mut whole)) = stacks.registers.zip(stacks.whole.cloned()) else {
            return sink.records.sample(attr, mode, &sample);
        };
        let values = register::sampled().map(|index| registers[index]);
        whole.set_registers(abi(registers), register::SAMPLED, values);
        sink.sample_with_stack(attr, mode, &sample, whole);
    }
}

/// The thread's flags that are about its wait for a CPU. After a sleep, `CUT` is about the sleep.
pub fn runnable_flags(flags: u64, length: [u64; 2]) -> u64 {
    flags & (wait_flag::QUOTA | if length[BLOCKED] == 0 { wait_flag::CUT } else { 0 })
}

fn abi(registers: &[u64; 33]) -> u64 {
    if register::is_32_bit(registers) { 1 } else { 2 }
}

fn located(at: SampleId) -> Sample<'static> {
    Sample { pid: at.pid, tid: at.tid, time: at.time, cpu: at.cpu, ..Sample::default() }
}
