//! Recordings with exact contents, for what no workload can be made to do.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use perfdata::attr::{field, flag, kind, software};
use perfdata::record::{Comm, Ksymbol, misc};
use perfdata::sample::context;
use perfdata::{Attr, Event, Features, RecordBuf, Sample, SampleId, Words, Writer};

const ID: u64 = 1;
const FIRST_ADDRESS: u64 = 0xffff_ffff_c000_0000;
const FUNCTION_SIZE: u32 = 64;
const OUT_OF_LINE_CODE: u16 = 2;

/// Function `n` is called `function_n`, and thread `n` is called `thread_n`.
pub struct Synthetic {
    writer: Writer,
    records: RecordBuf,
    attr: Attr,
    at: SampleId,
    named_functions: u64,
    named_threads: BTreeSet<u32>,
    cgroup: u64,
}

impl Synthetic {
    pub fn new(path: &Path) -> Self {
        Self::of_event(path, "cpu-clock", software::CPU_CLOCK)
    }

    pub fn of_event(path: &Path, name: &str, config: u64) -> Self {
        let identity = field::IDENTIFIER | field::TID | field::TIME | field::CGROUP;
        let attr = Attr {
            kind: kind::SOFTWARE,
            config,
            sample_period: 1000,
            sample_type: identity | field::IP | field::PERIOD | field::CALLCHAIN,
            flags: flag::FREQ | flag::SAMPLE_ID_ALL,
            ..Attr::default()
        };
        let event = Event { name: name.into(), attr, ids: vec![ID] };
        let (file, records) = (File::create(path).unwrap(), RecordBuf::new(&event));
        Self {
            writer: Writer::file(file, vec![event], &Features::default()).unwrap(),
            records,
            attr,
            at: SampleId::default(),
            named_functions: 0,
            named_threads: BTreeSet::new(),
            cgroup: 0,
        }
    }

    /// Puts the samples that follow in this cgroup.
    pub fn enter(&mut self, cgroup_path: &str) {
        self.cgroup += 1;
        let at = self.tick();
        self.records.cgroup(self.cgroup, cgroup_path.as_bytes(), at);
    }

    pub fn lose(&mut self, records: u64) {
        let at = self.tick();
        self.records.lost(ID, records, at);
    }

    /// `stack` has its leaf first.
    pub fn sample(&mut self, tid: u32, stack: &[u64], period: u64) {
        let start = |function: u64| FIRST_ADDRESS + function * u64::from(FUNCTION_SIZE);
        let (pid, at) = (tid, self.tick());
        if self.named_threads.insert(tid) {
            let name = format!("thread_{tid}");
            self.records.comm(&Comm { pid, tid, name: name.as_bytes(), exec: false }, at);
        }
        while stack.iter().any(|&function| function >= self.named_functions) {
            let name = format!("function_{}", self.named_functions);
            let symbol = Ksymbol {
                address: start(self.named_functions),
                len: FUNCTION_SIZE,
                kind: OUT_OF_LINE_CODE,
                unregister: false,
                name: name.as_bytes(),
            };
            self.records.ksymbol(&symbol, at);
            self.named_functions += 1;
        }
        let mut chain = context::KERNEL.to_le_bytes().to_vec();
        stack.iter().for_each(|&function| chain.extend((start(function) + 8).to_le_bytes()));
        let sample = Sample {
            id: ID,
            ip: start(stack[0]) + 8,
            pid,
            tid,
            time: self.tick().time,
            period,
            cgroup: self.cgroup,
            callchain: Words::new(&chain),
            ..Sample::default()
        };
        self.records.sample(&self.attr, misc::KERNEL, &sample);
        if self.records.as_bytes().len() > 1 << 20 {
            self.flush();
        }
    }

    pub fn finish(mut self) {
        self.flush();
        self.writer.finish(&Features::default()).unwrap();
    }

    fn tick(&mut self) -> SampleId {
        self.at.time += 1000;
        self.at
    }

    fn flush(&mut self) {
        self.writer.write(self.records.as_bytes()).unwrap();
        self.writer.finish_round().unwrap();
        self.records.clear();
    }
}
