//! Recordings whose figures are counted for each BPF instruction, and not sampled.
//!
//! A program that was rejected has no address, and a counted one runs as other code than its own.
//! So each gets made-up addresses, one for each byte of its instructions, and to a reader it is a
//! program like any other. Each distinct stack is one sample, whose period is its count.

use std::hash::BuildHasher;
use std::io;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::attr::{field, flag, kind, software};
use crate::bpf_code::{self, Instruction, SLOT_BYTES, Submitted};
use crate::btf::Btf;
use crate::extension::{BpfBtf, BpfFunction, BpfLine, BpfProgram, BpfRecord, MachineRecord};
use crate::record::{BpfEvent, Comm, Ksymbol, misc};
use crate::sample::context;
use crate::{Attr, Event, Extension, Features, RecordBuf, Sample, SampleId, Words, Writer, text};

const FIRST_ADDRESS: u64 = 0xffff_a000_0000_0000;
const ROUND_BYTES: usize = 1 << 20;
const EVENT_ID: u64 = 1;
/// Counts have no time, but a program must be loaded before its samples.
const LOAD_TIME: u64 = 1;
const SAMPLE_TIME: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exact {
    /// By the verifier.
    Walked,
    Executed,
}

impl Exact {
    pub fn name(self) -> &'static str {
        match self {
            Self::Walked => "instructions-walked",
            Self::Executed => "instructions-executed",
        }
    }

    pub fn of(event: &Event) -> Option<Self> {
        let is_made_up = (event.attr.kind, event.attr.config) == (kind::SOFTWARE, software::DUMMY);
        [Self::Walked, Self::Executed].into_iter().find(|it| is_made_up && it.name() == event.name)
    }
}

pub struct ExactRecording {
    event: Event,
    /// The one with the id `n` is at `n - 1`.
    programs: Vec<BpfProgram>,
    /// The pid and the name of each program's loader.
    loaders: Vec<(u32, String)>,
    btf_ids: FxHashMap<Vec<u8>, u32>,
    extensions: Vec<Extension>,
    /// For each, where its stack ends in `frames`, and its count.
    samples: Vec<(usize, u64)>,
    frames: Vec<(u32, u32)>,
}

impl ExactRecording {
    pub fn new(exact: Exact) -> Self {
        let fields = field::IDENTIFIER | field::IP | field::TID | field::TIME;
        let attr = Attr {
            kind: kind::SOFTWARE,
            config: software::DUMMY,
            sample_period: 1,
            sample_type: fields | field::PERIOD | field::CALLCHAIN,
            flags: flag::SAMPLE_ID_ALL | flag::COMM | flag::KSYMBOL | flag::BPF_EVENT,
            ..Attr::default()
        };
        let event = Event { name: exact.name().into(), attr, ids: vec![EVENT_ID] };
        Self {
            samples: Vec::new(),
            frames: Vec::new(),
            event,
            programs: Vec::new(),
            loaders: Vec::new(),
            btf_ids: FxHashMap::default(),
            extensions: Vec::new(),
        }
    }

    /// Returns its id in this recording. `pid` and `comm` are its loader's.
    pub fn add_program(&mut self, submitted: &Submitted, pid: u32, comm: &str) -> u32 {
        let last = self.programs.last().and_then(|it| it.addresses().last());
        let mut program =
            describe(submitted, last.map_or(FIRST_ADDRESS, |it| (it.end | 0xfff) + 1));
        program.id = self.programs.len() as u32 + 1;
        if !submitted.btf.is_empty() {
            let next = self.btf_ids.len() as u32 + 1;
            program.btf_id = *self.btf_ids.entry(submitted.btf.clone()).or_insert(next);
        }
        self.programs.push(program);
        self.loaders.push((pid, comm.into()));
        self.programs.len() as u32
    }

    /// `stack` has the id of a program and the index of an instruction: first the one that is
    /// counted, and then each call that led there.
    pub fn add(&mut self, stack: &[(u32, u32)], weight: u64) {
        let is_known = |&(id, _): &(u32, u32)| (1..=self.programs.len()).contains(&(id as usize));
        if weight > 0 && !stack.is_empty() && stack.iter().all(is_known) {
            self.frames.extend(stack);
            self.samples.push((self.frames.len(), weight));
        }
    }

    /// Encodes the sample with this index.
    fn sample(&self, index: usize, records: &mut RecordBuf) {
        let start = index.checked_sub(1).map_or(0, |before| self.samples[before].0);
        let (end, period) = self.samples[index];
        let (stack, mut chain) = (&self.frames[start..end], Vec::with_capacity(64));
        let address = |(id, at): (u32, u32)| self.programs[id as usize - 1].address_of(at);
        let (ip, pid) = (address(stack[0]), self.loaders[stack[0].0 as usize - 1].0);
        // A call chain holds the addresses that calls return to.
        let callers = stack[1..].iter().map(|&call| address(call) + u64::from(SLOT_BYTES));
        for word in [context::KERNEL, ip].into_iter().chain(callers) {
            chain.extend(word.to_le_bytes());
        }
        let (id, time, callchain) = (EVENT_ID, SAMPLE_TIME, Words::new(&chain));
        let sample = Sample { id, ip, pid, tid: pid, time, period, callchain, ..Sample::default() };
        records.sample(&self.event.attr, misc::KERNEL, &sample);
    }

    pub fn extension(&mut self, extension: Extension) {
        self.extensions.push(extension);
    }

    pub fn event(&self) -> Event {
        self.event.clone()
    }

    pub fn programs_mut(&mut self) -> &mut [BpfProgram] {
        &mut self.programs
    }

    /// In the order of their ids.
    pub fn btfs(&self) -> Vec<BpfBtf> {
        let all = self.btf_ids.iter().map(|(data, &id)| BpfBtf { id, data: data.clone() });
        let mut all: Vec<_> = all.collect();
        all.sort_unstable_by_key(|btf| btf.id);
        all
    }

    pub fn records(&self) -> RecordBuf {
        let mut records = self.before_samples();
        (0..self.samples.len()).for_each(|index| self.sample(index, &mut records));
        records
    }

    fn before_samples(&self) -> RecordBuf {
        let (mut records, btfs) = (RecordBuf::new(&self.event), self.btfs());
        records.extension(&Extension::Machine(MachineRecord::Session(Default::default())));
        for btf in &btfs {
            records.extension(&Extension::Bpf(BpfRecord::Btf(btf.clone())));
        }
        for (program, &(pid, ref comm)) in self.programs.iter().zip(&self.loaders) {
            records.extension(&Extension::Bpf(BpfRecord::Program(program.clone().into())));
            let at = SampleId { pid, tid: pid, time: LOAD_TIME, cpu: 0 };
            records.comm(&Comm { pid, tid: pid, name: comm.as_bytes(), exec: false }, at);
            let btf = btfs.get((program.btf_id as usize).wrapping_sub(1));
            let names = function_names(btf.map_or(&[], |btf| &btf.data));
            for (index, &BpfFunction { address, len, tag, type_id, .. }) in
                program.functions.iter().enumerate()
            {
                // As the kernel names them.
                let name = names.get(&type_id).unwrap_or(&program.name);
                let name = if index > 0 && type_id == 0 { "F" } else { name };
                let name = format!("bpf_prog_{:016x}_{name}", u64::from_be_bytes(tag));
                let (kind, name) = (Ksymbol::BPF, name.trim_end_matches('_').as_bytes());
                records.ksymbol(&Ksymbol { address, len, kind, unregister: false, name }, at);
            }
            records.bpf_event(&BpfEvent { unload: false, id: program.id, tag: program.tag }, at);
        }
        self.extensions.iter().for_each(|extension| records.extension(extension));
        records
    }

    /// `start` is [`Writer::file`] or [`Writer::pipe`], with its output. Returns the size.
    pub fn write(
        &self,
        start: impl FnOnce(Vec<Event>, &Features) -> io::Result<Writer>,
        features: &Features,
    ) -> io::Result<u64> {
        let mut writer = start(vec![self.event()], features)?;
        let mut records = self.before_samples();
        for index in 0..self.samples.len() {
            self.sample(index, &mut records);
            if records.as_bytes().len() > ROUND_BYTES {
                writer.write(records.as_bytes())?;
                writer.finish_round()?;
                records.clear();
            }
        }
        writer.write(records.as_bytes())?;
        writer.finish(features)
    }
}

fn function_names(btf: &[u8]) -> FxHashMap<u32, String> {
    let functions = Btf::parse(btf).into_iter().flat_map(|btf| btf.functions());
    functions.map(|(id, name)| (id, text::from_bytes(name).into_owned())).collect()
}

fn describe(submitted: &Submitted, address: u64) -> BpfProgram {
    let address_of = |index: u32| address + u64::from(index) * u64::from(SLOT_BYTES);
    let (code, starts) = (submitted.without_descriptors(), submitted.function_starts());
    let tag = |code: &[Instruction]| FxBuildHasher.hash_one(code).to_be_bytes();
    let types: FxHashMap<_, _> =
        submitted.functions.iter().map(|it| (it.instruction, it.type_id)).collect();
    let ends = starts[1..].iter().copied().chain([code.len() as u32]);
    let functions = starts.iter().zip(ends).map(|(&start, end)| BpfFunction {
        address: address_of(start),
        len: (end - start).saturating_mul(SLOT_BYTES),
        tag: tag(if start == 0 { &code } else { &code[start as usize..end as usize] }),
        instruction: start,
        type_id: types.get(&start).copied().unwrap_or(0),
    });
    let functions: Vec<_> = functions.collect();
    let lines = submitted.lines.iter().filter(|it| (it.instruction as usize) < code.len());
    let lines = lines.map(|it| BpfLine {
        address: address_of(it.instruction),
        instruction: it.instruction,
        file: it.file,
        text: it.text,
        line_and_column: it.line_and_column,
    });
    BpfProgram {
        kind: submitted.kind,
        name: submitted.whole_name(),
        tag: functions[0].tag,
        lines: lines.collect(),
        functions,
        submitted: bpf_code::encode(&code),
        ..BpfProgram::default()
    }
}
