//! Recordings with exact contents, for what no workload can be made to do.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use perfdata::attr::{field, flag, kind, software};
use perfdata::extension::{BpfProgram, BpfRecord, BpfStats, MachineRecord};
use perfdata::record::{BpfEvent, Comm, Ksymbol, misc};
use perfdata::sample::context;
use perfdata::{Attr, Event, Extension, Features, RecordBuf, Sample, SampleId, Words, Writer};

const ID: u64 = 1;
const FIRST_ADDRESS: u64 = 0xffff_ffff_c000_0000;
const FUNCTION_SIZE: u32 = 64;
const OUT_OF_LINE_CODE: u16 = 2;

fn start(function: u64) -> u64 {
    FIRST_ADDRESS + function * u64::from(FUNCTION_SIZE)
}

/// Function `n` is called `function_n`, and thread `n` is called `thread_n`.
pub struct Synthetic {
    writer: Writer,
    records: RecordBuf,
    attr: Attr,
    at: SampleId,
    named_functions: u64,
    named_threads: BTreeSet<u32>,
    cgroup: u64,
    features: Features,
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
            features: Features::default(),
        }
    }

    /// Puts the samples that follow in this cgroup.
    pub fn enter(&mut self, cgroup_path: &str) {
        self.cgroup += 1;
        let at = self.tick();
        self.records.cgroup(self.cgroup, cgroup_path.as_bytes(), at);
    }

    /// Makes it a recording that `command_line` attached for so many nanoseconds.
    pub fn attach(&mut self, command_line: &str, length: u64) {
        self.features.command_line = command_line.split(' ').map(Into::into).collect();
        for record in [MachineRecord::Started { time: 0 }, MachineRecord::Stopped { time: length }]
        {
            self.records.extension(&Extension::Machine(record));
        }
    }

    /// Gives the next function a name of its own.
    pub fn name_next(&mut self, name: &str) {
        let symbol = Ksymbol {
            address: start(self.named_functions),
            len: FUNCTION_SIZE,
            kind: OUT_OF_LINE_CODE,
            unregister: false,
            name: name.as_bytes(),
        };
        let at = self.tick();
        self.records.ksymbol(&symbol, at);
        self.named_functions += 1;
    }

    /// Makes the next function a BPF program, which the kernel counted.
    pub fn load_next(&mut self, name: &str, stats: BpfStats) {
        let id = self.named_functions as u32 + 1;
        let program = BpfProgram { id, name: name.into(), ..BpfProgram::default() };
        let stats = BpfRecord::Stats(vec![BpfStats { program: id, ..stats }]);
        for record in [BpfRecord::Program(program.into()), stats] {
            self.records.extension(&Extension::Bpf(record));
        }
        self.name_next(&format!("bpf_prog_0000000000000000_{name}"));
        let at = self.tick();
        self.records.bpf_event(&BpfEvent { unload: false, id, tag: [0; 8] }, at);
    }

    pub fn lose(&mut self, records: u64) {
        let at = self.tick();
        self.records.lost(ID, records, at);
    }

    /// `stack` has its leaf first.
    pub fn sample(&mut self, tid: u32, stack: &[u64], period: u64) {
        let (pid, at) = (tid, self.tick());
        if self.named_threads.insert(tid) {
            let name = format!("thread_{tid}");
            self.records.comm(&Comm { pid, tid, name: name.as_bytes(), exec: false }, at);
        }
        while stack.iter().any(|&function| function >= self.named_functions) {
            self.name_next(&format!("function_{}", self.named_functions));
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
        self.writer.finish(&self.features).unwrap();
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
