//! The recording that is being made: its events, its clock and its samples.

use std::collections::HashMap;
use std::sync::Arc;

use perfdata::attr::{self, field, flag};
use perfdata::extension::{KernelSymbol, MachineRecord, Session};
use perfdata::record::{Comm, kind, misc};
use perfdata::sample::context;
use perfdata::{Attr, Event, Extension, Features, RawRecord, RecordBuf, Sample, SampleId, Words};

/// The period of a sample, and the nanoseconds between two, unless a test chooses others.
pub const PERIOD: u64 = 1000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

const KERNEL: u64 = 0xffff_ffff_8100_0000;
const KERNEL_FUNCTION_LEN: u32 = 0x100;

/// Where some code starts, and how far from there each of its frames is.
pub type Mapped = (u64, Arc<HashMap<String, u64>>);

/// The public fields apply to the records that follow.
pub struct Synthetic {
    /// The event at index `n` has the id `n + 1`. The first is `cpu-clock`.
    pub events: Vec<Event>,
    pub features: Features,
    /// For records that no method writes.
    pub records: RecordBuf,
    /// An index into `events`.
    pub event: usize,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub cgroup: u64,
    pub period: u64,
    /// Each sample moves the time on to the next multiple of this. Other records take no time.
    pub interval: u64,
    pub time: u64,
    /// By tid.
    pub(crate) comms: HashMap<u32, Vec<u8>>,
    /// By pid, the oldest first.
    pub(crate) mapped: HashMap<u32, Vec<Mapped>>,
    /// By id, the oldest first.
    pub(crate) programs: Vec<(u32, HashMap<String, u64>)>,
    kernel_functions: HashMap<String, u64>,
    pub(crate) cgroups: Vec<String>,
    /// What ties the next wait to its waker or preemptor.
    pub(crate) cookie: u64,
}

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Default for Synthetic {
    fn default() -> Self {
        Self::new()
    }
}

impl Synthetic {
    /// As perfbee records, on an x86-64 machine called `synthetic`. Thread 1 is running.
    pub fn new() -> Self {
        let (hostname, arch) = (Some("synthetic".into()), Some("x86_64".into()));
        let mut file = Self::by_perf(Features { hostname, arch, ..Features::default() });
        file.machine(MachineRecord::Session(Session::default()));
        file
    }

    /// Without the record that marks a recording as perfbee's.
    pub fn by_perf(features: Features) -> Self {
        let fields = field::IDENTIFIER | field::IP | field::TID | field::TIME | field::CPU;
        let attr = Attr {
            kind: attr::kind::SOFTWARE,
            sample_type: fields | field::PERIOD | field::CALLCHAIN,
            sample_period: PERIOD,
            flags: flag::SAMPLE_ID_ALL | flag::MMAP | flag::MMAP2 | flag::COMM,
            ..Attr::default()
        };
        let event = Event { name: "cpu-clock".into(), attr, ids: vec![1] };
        Self {
            records: RecordBuf::new(&event),
            events: vec![event],
            features,
            event: 0,
            pid: 1,
            tid: 1,
            cpu: 0,
            cgroup: 0,
            period: PERIOD,
            interval: PERIOD,
            time: 0,
            comms: HashMap::new(),
            mapped: HashMap::new(),
            programs: Vec::new(),
            kernel_functions: HashMap::new(),
            cgroups: Vec::new(),
            cookie: 1,
        }
    }

    /// 100 samples, a second apart, in two threads of `server` (pid 10) and in `client` (pid 20).
    pub fn example() -> Self {
        let mut file = Self { interval: SECOND, cpu: 1, ..Self::new() };
        file.thread(10, 10, "server").thread(20, 20, "client").thread(10, 11, "worker");
        file.samples(50, &["hash", "lookup", "main"]).samples(20, &["hash", "insert", "main"]);
        file.cpu = 0;
        file.switch_to(10, 10).samples(10, &["lookup", "main"]);
        file.switch_to(20, 20).samples(20, &["walk", "walk", "walk", "main"]);
        file
    }

    /// Adds an event whose samples have the fields of the first, and returns its index.
    pub fn add_event(&mut self, name: &str, kind: u32, config: u64) -> usize {
        let (attr, index) = (Attr { kind, config, ..self.events[0].attr }, self.events.len());
        self.events.push(Event { name: name.into(), attr, ids: vec![index as u64 + 1] });
        index
    }

    /// As without `-g`. It must come before any sample.
    pub fn without_stacks(&mut self) -> &mut Self {
        self.events.iter_mut().for_each(|event| event.attr.sample_type &= !field::CALLCHAIN);
        self
    }

    /// Says that `command_line` recorded for so many nanoseconds.
    pub fn recorded_by(&mut self, command_line: &str, length: u64) -> &mut Self {
        self.features.command_line = command_line.split(' ').map(Into::into).collect();
        self.machine(MachineRecord::Started { time: 0 });
        self.machine(MachineRecord::Stopped { time: length })
    }

    /// Where a frame is now, for the running thread.
    pub fn address(&mut self, frame: &str) -> u64 {
        let hex = frame.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let mut mapped = self.mapped.get(&self.pid).into_iter().flatten().rev();
        let known = hex
            .or_else(|| mapped.find_map(|(start, frames)| Some(start + frames.get(frame)?)))
            .or_else(|| self.programs.iter().rev().find_map(|it| it.1.get(frame).copied()))
            .or_else(|| self.kernel_functions.get(frame).copied());
        known.unwrap_or_else(|| self.add_kernel_function(frame))
    }

    fn add_kernel_function(&mut self, name: &str) -> u64 {
        let len = KERNEL_FUNCTION_LEN;
        let address = KERNEL + u64::from(len) * self.kernel_functions.len() as u64;
        let symbol = KernelSymbol { address, len, name: name.into(), module: None };
        self.machine(MachineRecord::KernelSymbols(vec![symbol]));
        self.kernel_functions.insert(name.into(), address + 16);
        address + 16
    }

    pub fn addresses(&mut self, stack: &[impl AsRef<str>]) -> Vec<u64> {
        stack.iter().map(|frame| self.address(frame.as_ref())).collect()
    }

    pub fn samples(&mut self, count: u64, stack: &[impl AsRef<str>]) -> &mut Self {
        let addresses = self.addresses(stack);
        (0..count).for_each(|_| _ = self.sample_at(&addresses));
        self
    }

    /// For tests in which names do not matter: function `n` is `function_n`, and thread `n` is a
    /// process called `thread_n`.
    pub fn numbered_sample(&mut self, tid: u32, stack: &[u64], period: u64) -> &mut Self {
        if !self.comms.contains_key(&tid) {
            self.thread(tid, tid, format!("thread_{tid}"));
        }
        (self.pid, self.tid, self.period) = (tid, tid, period);
        self.samples(1, &stack.iter().map(|n| format!("function_{n}")).collect::<Vec<_>>())
    }

    /// One sample, whose stack is these addresses.
    pub fn sample_at(&mut self, addresses: &[u64]) -> &mut Self {
        let sample = self.next_sample();
        self.write_with_stack(self.event, sample, &call_chain(addresses))
    }

    /// A sample in the kernel, whose user frames [`Self::user_frames`] gives later.
    pub fn deferred_sample(&mut self, cookie: u64, kernel: &[u64]) -> &mut Self {
        let chain = [&call_chain(kernel)[..], &[context::USER_DEFERRED, cookie]].concat();
        let sample = self.next_sample();
        self.write_with_stack(self.event, sample, &chain)
    }

    pub fn user_frames(&mut self, cookie: u64, addresses: &[u64]) -> &mut Self {
        let task = u64::from(self.tid) << 32 | u64::from(self.pid);
        let sample_id = [task, self.time, self.cpu.into(), 1];
        let body = [&[cookie, addresses.len() as u64], addresses, &sample_id].concat();
        self.raw(kind::CALLCHAIN_DEFERRED, &words(&body))
    }

    /// Moves the time on, and returns a sample to fill in for [`Self::write_sample`].
    pub fn next_sample(&mut self) -> Sample<'static> {
        self.time = (self.time + 1).next_multiple_of(self.interval);
        self.features.sample_time.get_or_insert((self.time, 0)).1 = self.time;
        self.sample_now()
    }

    pub(crate) fn sample_now(&self) -> Sample<'static> {
        let Self { pid, tid, time, cpu, cgroup, period, .. } = *self;
        Sample { pid, tid, time, cpu, cgroup, period, ..Sample::default() }
    }

    /// Writes a sample as it is, but for the id of its event.
    pub fn write_sample(&mut self, event: usize, sample: Sample<'_>) -> &mut Self {
        let Event { attr, ids, .. } = &self.events[event];
        let mode = if is_kernel(sample.ip) { misc::KERNEL } else { misc::USER };
        self.records.sample(attr, mode, &Sample { id: ids[0], ..sample });
        self
    }

    pub(crate) fn write_with_stack(
        &mut self,
        event: usize,
        sample: Sample<'_>,
        chain: &[u64],
    ) -> &mut Self {
        let (ip, chain) = (chain.get(1).copied().unwrap_or(0), words(chain));
        self.write_sample(event, Sample { ip, callchain: Words::new(&chain), ..sample })
    }

    /// So many records found their ring full.
    pub fn lose(&mut self, count: u64) -> &mut Self {
        self.records.lost(1, count, self.now());
        self
    }

    /// Lets a reader hand over what came before the last round.
    pub fn finish_round(&mut self) -> &mut Self {
        self.raw(kind::FINISHED_ROUND, &[])
    }

    pub fn raw(&mut self, kind: u32, body: &[u8]) -> &mut Self {
        self.records.raw(RawRecord { kind, misc: 0, body });
        self
    }

    pub fn extension(&mut self, extension: Extension) -> &mut Self {
        self.records.extension(&extension);
        self
    }

    pub fn machine(&mut self, record: MachineRecord) -> &mut Self {
        self.extension(Extension::Machine(record))
    }

    /// What ends a record that the running thread causes now.
    pub fn now(&self) -> SampleId {
        SampleId { pid: self.pid, tid: self.tid, time: self.time, cpu: self.cpu }
    }

    /// Runs this thread from now on.
    pub fn switch_to(&mut self, pid: u32, tid: u32) -> &mut Self {
        (self.pid, self.tid) = (pid, tid);
        self
    }

    /// Names or renames a thread, and switches to it.
    pub fn thread(&mut self, pid: u32, tid: u32, name: impl AsRef<[u8]>) -> &mut Self {
        self.switch_to(pid, tid).comm(name.as_ref(), false)
    }

    pub(crate) fn comm(&mut self, name: &[u8], exec: bool) -> &mut Self {
        self.comms.insert(self.tid, name.into());
        self.records.comm(&Comm { pid: self.pid, tid: self.tid, name, exec }, self.now());
        self
    }
}

fn is_kernel(address: u64) -> bool {
    address >> 63 != 0
}

/// Marks where the kernel's frames begin, and the user's.
pub fn call_chain(addresses: &[u64]) -> Vec<u64> {
    let mut chain = Vec::with_capacity(addresses.len() + 2);
    for part in addresses.chunk_by(|a, b| is_kernel(*a) == is_kernel(*b)) {
        chain.push(if is_kernel(part[0]) { context::KERNEL } else { context::USER });
        chain.extend(part);
    }
    chain
}
