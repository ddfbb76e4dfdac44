//! Executable memory that is no known binary's: a JIT's code, or a copy of a binary's text.

use perfdata::record::{PROT_EXEC, kind};
use perfdata::{Attr, RawRecord, Record, RecordBuf, SampleId};

use super::binaries::Binaries;
use super::jit::Jits;
use super::remapped::Remapped;

pub struct RuntimeCode {
    /// The event that side-band records belong to.
    tracking: Attr,
    jits: Jits,
    remapped: Remapped,
}

impl RuntimeCode {
    pub fn new(clockid: i32, tracking: Attr) -> Self {
        Self { tracking, jits: Jits::new(clockid), remapped: Remapped::new(clockid) }
    }

    /// Takes records as they will be written, when each binary in them has been identified.
    pub fn observe(&mut self, records: &[u8]) {
        let kinds = [kind::MMAP2, kind::FORK, kind::EXIT];
        for raw in RawRecord::all(records).filter(|raw| kinds.contains(&raw.kind)) {
            match (Record::parse(raw), SampleId::parse(raw.body, &self.tracking)) {
                (Ok(Record::Mmap(mmap)), Ok(at))
                    if !mmap.in_kernel && mmap.protection & PROT_EXEC != 0 =>
                {
                    let is_no_binary = mmap.is_anonymous() || mmap.is_unidentified();
                    if is_no_binary {
                        self.jits.mapped(&mmap, at.time);
                    }
                    self.remapped.mapped(&mmap, at, is_no_binary);
                }
                (Ok(Record::Fork(task)), _) if task.pid == task.tid => self.jits.forked(&task),
                (Ok(Record::Exit(task)), _) if task.pid == task.tid => self.jits.exited(&task),
                _ => {}
            }
        }
    }

    /// Adds what names a JIT's code in the records that were observed.
    pub fn supply(&mut self, binaries: &mut Binaries, out: &mut RecordBuf) {
        self.jits.supply(binaries.cache(), out);
    }

    /// Adds the mappings of binaries whose text has been copied.
    pub fn correct(&mut self, binaries: &mut Binaries, out: &mut RecordBuf) {
        for correction in self.remapped.corrections() {
            binaries.record(&correction.mmap(), correction.at, out);
        }
    }

    pub fn finish(&mut self, binaries: &mut Binaries) {
        binaries.cache().into_iter().for_each(|cache| self.jits.finish(cache));
    }
}
