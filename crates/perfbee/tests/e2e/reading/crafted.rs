//! Recordings written record by record, so that every figure in them is known.

use std::fs::File;

use perfdata::attr::{field, flag, kind};
use perfdata::extension::{KernelSymbol, MachineRecord, Session};
use perfdata::record::{Comm, misc};
use perfdata::sample::context;
use perfdata::{Attr, Event, Extension, Features, RecordBuf, Sample, SampleId, Words, Writer};

use crate::support::Scratch;

const KERNEL: u64 = 0xffff_ffff_8100_0000;
pub const PERIOD: u64 = 1000;

/// Its functions are the kernel's, whose names a recording carries. Sample `n` is at second `n`.
pub struct Crafted {
    pub events: Vec<Event>,
    pub records: RecordBuf,
    functions: Vec<String>,
    samples: u64,
}

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Crafted {
    pub fn new() -> Self {
        let fields = field::IDENTIFIER | field::IP | field::TID | field::TIME | field::CPU;
        let attr = Attr {
            kind: kind::SOFTWARE,
            sample_type: fields | field::PERIOD | field::CALLCHAIN,
            sample_period: PERIOD,
            flags: flag::SAMPLE_ID_ALL,
            ..Attr::default()
        };
        let event = Event { name: "cpu-clock".into(), attr, ids: vec![1] };
        let mut records = RecordBuf::new(&event);
        records.extension(&Extension::Machine(MachineRecord::Session(Session::default())));
        Self { events: vec![event], records, functions: Vec::new(), samples: 0 }
    }

    /// 100 samples in two threads of `server` (pid 10) and in `client` (pid 20).
    pub fn example() -> Self {
        let mut crafted = Self::new();
        crafted.thread(10, 10, b"server").thread(10, 11, b"worker").thread(20, 20, b"client");
        crafted.samples(50, (10, 11), &["hash", "lookup", "main"]);
        crafted.samples(20, (10, 11), &["hash", "insert", "main"]);
        crafted.samples(10, (10, 10), &["lookup", "main"]);
        crafted.samples(20, (20, 20), &["walk", "walk", "walk", "main"]);
        crafted
    }

    pub fn thread(&mut self, pid: u32, tid: u32, name: &[u8]) -> &mut Self {
        self.records.comm(&Comm { pid, tid, name, exec: false }, SampleId::default());
        self
    }

    /// An address 16 bytes into the function.
    pub fn address(&mut self, name: &str) -> u64 {
        let known = self.functions.iter().position(|function| function == name);
        let address = KERNEL + 0x100 * known.unwrap_or(self.functions.len()) as u64;
        if known.is_none() {
            self.functions.push(name.into());
            let symbol = KernelSymbol { address, len: 0x100, name: name.into(), module: None };
            self.records.extension(&Extension::Machine(MachineRecord::KernelSymbols(vec![symbol])));
        }
        address + 16
    }

    /// `stack` has its leaf first. The CPU is the last digit of the tid.
    pub fn samples(&mut self, count: u64, (pid, tid): (u32, u32), stack: &[&str]) {
        let mut chain = vec![context::KERNEL];
        chain.extend(stack.iter().map(|name| self.address(name)));
        let bytes = words(&chain);
        for _ in 0..count {
            let callchain = Words::new(&bytes);
            self.sample(Sample {
                ip: chain[1],
                pid,
                tid,
                cpu: tid % 10,
                callchain,
                ..Sample::default()
            });
        }
    }

    pub fn sample(&mut self, sample: Sample<'_>) {
        self.samples += 1;
        let sample = Sample { id: 1, time: self.samples * 1_000_000_000, period: PERIOD, ..sample };
        self.records.sample(&self.events[0].attr, misc::KERNEL, &sample);
    }

    /// Writes `perf.data` in a new folder.
    pub fn save(&self) -> Scratch {
        self.save_with(Features::default())
    }

    pub fn save_with(&self, features: Features) -> Scratch {
        let scratch = Scratch::new();
        let features = Features { hostname: Some("crafted".into()), ..features };
        let file = File::create(scratch.path("perf.data")).unwrap();
        let mut writer = Writer::file(file, self.events.clone(), &features).unwrap();
        writer.write(self.records.as_bytes()).unwrap();
        writer.finish(&features).unwrap();
        scratch
    }
}
