//! The life of a BPF program.

use perfdata::Extension;
use perfdata::extension::{BpfAttachment, BpfRecord};
use perfdata::record::{BpfEvent, Ksymbol};

use crate::program::Program;
use crate::recording::Synthetic;

impl Synthetic {
    /// At time 0, the program is older than the recording.
    pub fn load(&mut self, program: &Program) -> &mut Self {
        let (description, btf) = program.describe();
        btf.into_iter().for_each(|btf| _ = self.bpf(BpfRecord::Btf(btf)));
        self.bpf(BpfRecord::Program(description.into())).load_unsaved(program)
    }

    /// Only what the kernel tells, as of a program that was gone before it could be read.
    pub fn load_unsaved(&mut self, program: &Program) -> &mut Self {
        let frames = program.code.frames(&program.id.to_string(), program.address);
        self.programs.push((program.id, frames));
        self.symbols(program, false).bpf_event(program, false)
    }

    pub fn unload(&mut self, program: &Program) -> &mut Self {
        self.programs.retain(|(id, _)| *id != program.id);
        self.bpf_event(program, true).symbols(program, true)
    }

    /// `place` is `HOOK:TARGET`.
    pub fn attach(&mut self, program: u32, place: &str) -> &mut Self {
        let (hook, target) = place.split_once(':').unwrap();
        let (hook, target) = (hook.into(), target.into());
        self.bpf(BpfRecord::Attachment(BpfAttachment { program, hook, target }))
    }

    pub fn bpf(&mut self, record: BpfRecord) -> &mut Self {
        self.extension(Extension::Bpf(record))
    }

    fn symbols(&mut self, program: &Program, unregister: bool) -> &mut Self {
        for (name, function) in program.symbols() {
            let (address, len, name) = (function.address, function.len, name.as_bytes());
            let symbol = Ksymbol { address, len, kind: Ksymbol::BPF, unregister, name };
            self.records.ksymbol(&symbol, self.now());
        }
        self
    }

    fn bpf_event(&mut self, program: &Program, unload: bool) -> &mut Self {
        self.records.bpf_event(&BpfEvent { unload, id: program.id, tag: program.tag }, self.now());
        self
    }
}
