//! BPF programs for recordings that are written record by record.

use perfdata::extension::{BpfAttachment, BpfFunction, BpfProgram, BpfRecord};
use perfdata::record::{BpfEvent, Ksymbol};
use perfdata::{Extension, Sample, SampleId};

use crate::reading::crafted::Crafted;

/// Values of `enum bpf_prog_type`.
pub const KPROBE: u32 = 2;
pub const TRACEPOINT: u32 = 5;
pub const XDP: u32 = 6;
pub const TRACING: u32 = 26;

fn address(id: u32) -> u64 {
    0xffff_ffff_c000_0000 + 0x1000 * u64::from(id)
}

impl Crafted {
    pub fn bpf(&mut self, record: BpfRecord) {
        self.records.extension(&Extension::Bpf(record));
    }

    /// Loads a program without BTF, whose tag is eight times the byte `tag`.
    pub fn program(&mut self, id: u32, kind: u32, name: &str, tag: u8) {
        self.load(BpfProgram { id, kind, name: name.into(), tag: [tag; 8], ..Default::default() });
    }

    /// Gives the program its code.
    pub fn load(&mut self, program: BpfProgram) {
        let (id, tag, address, len) = (program.id, program.tag, address(program.id), 64);
        let functions = vec![BpfFunction { address, len, tag, ..Default::default() }];
        let symbol = format!("bpf_prog_{:016x}_{}", u64::from_be_bytes(tag), program.name);
        let program = BpfProgram { functions, code: vec![0x90; 64], ..program };
        self.bpf(BpfRecord::Program(Box::new(program)));
        let (kind, name) = (Ksymbol::BPF, symbol.as_bytes());
        let symbol = Ksymbol { address, len, kind, unregister: false, name };
        self.records.ksymbol(&symbol, SampleId::default());
        self.records.bpf_event(&BpfEvent { unload: false, id, tag }, SampleId::default());
    }

    /// `place` is `HOOK:TARGET`.
    pub fn attach(&mut self, program: u32, place: &str) {
        let (hook, target) = place.split_once(':').unwrap();
        let (hook, target) = (hook.into(), target.into());
        self.bpf(BpfRecord::Attachment(BpfAttachment { program, hook, target }));
    }

    pub fn program_samples(&mut self, count: u64, id: u32) {
        (0..count).for_each(|_| self.sample(Sample { ip: address(id) + 8, ..Sample::default() }));
    }
}
