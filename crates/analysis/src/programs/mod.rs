//! BPF programs as wholes: their names, copies, maps and attachments.

use perfdata::extension::{BpfRecord, Notice};
use perfdata::record::BpfEvent;
use symbols::bpf::BpfImages;

use crate::{Recording, Thread};

#[derive(Default)]
pub struct Programs {}

impl Programs {
    /// Comes ahead of the timed records that it belongs to.
    pub(crate) fn add_record(&mut self, record: BpfRecord, images: &mut BpfImages) {
        #[allow(unreachable_patterns)]
        match record {
            BpfRecord::Program(program) => images.add_program(*program),
            BpfRecord::Btf(btf) => images.add_btf(btf),
            _ => {}
        }
    }

    /// A load or an unload, in time order. `time` is 0 for a program that was there at the start.
    pub(crate) fn add_event(&mut self, _event: &BpfEvent, _time: u64, _cause: &Thread) {}

    /// Drops the programs that are unloaded.
    pub(crate) fn forget_history(&mut self, _images: &mut BpfImages) {}
}

pub(crate) fn notices(_recording: &mut Recording) -> Vec<Notice> {
    Vec::new()
}
