//! Making the records that the kernel did not write itself.

use crate::bytes::Put;
use crate::record::{
    BpfEvent, Comm, FileId, Ksymbol, Mmap, PROT_EXEC, RawRecord, Task, kind, misc, put_record,
};
use crate::{Attr, Event, Extension, Sample, SampleId};

/// Longer names are cut, so that their record fits.
const LONGEST_NAME: usize = 4095;

/// Whole records, one after another, ready for a [`crate::Writer`].
#[derive(Debug, Clone, Default)]
pub struct RecordBuf {
    bytes: Vec<u8>,
    owner: Attr,
    owner_id: u64,
}

impl RecordBuf {
    /// Records other than samples will belong to `owner`, and end with its sample id.
    pub fn new(owner: &Event) -> Self {
        let owner_id = owner.ids.first().copied().unwrap_or(0);
        Self { bytes: Vec::new(), owner: owner.attr, owner_id }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    /// Adds records that are encoded already, such as those of a ring.
    pub fn append(&mut self, records: &[u8]) {
        self.bytes.extend_from_slice(records);
    }

    pub fn raw(&mut self, record: RawRecord<'_>) {
        put_record(&mut self.bytes, record.kind, record.misc, |out| out.extend(record.body));
    }

    /// `mode` is [`misc::KERNEL`] or [`misc::USER`]. A user stack too long for a record is cut.
    pub fn sample(&mut self, attr: &Attr, mode: u16, sample: &Sample<'_>) {
        let excess =
            put_record(&mut self.bytes, kind::SAMPLE, mode, |out| sample.encode(attr, out));
        if excess > 0 {
            let mut shorter = *sample;
            if shorter.user_stack.is_empty() {
                let frames = sample.callchain.as_bytes();
                shorter.callchain =
                    crate::Words::new(&frames[..frames.len().saturating_sub(excess)]);
            } else {
                shorter.user_stack =
                    &sample.user_stack[..sample.user_stack.len().saturating_sub(excess)];
            }
            if shorter != *sample {
                self.sample(attr, mode, &shorter);
            }
        }
    }

    /// Writes an `MMAP2` record.
    pub fn mmap(&mut self, mmap: &Mmap<'_>, at: SampleId) {
        let mode = if mmap.in_kernel { misc::KERNEL } else { misc::USER };
        let by_build_id =
            if matches!(mmap.file, FileId::BuildId(_)) { misc::MMAP_BUILD_ID } else { 0 };
        let is_data = if mmap.protection & PROT_EXEC == 0 { misc::MMAP_DATA } else { 0 };
        self.owned(kind::MMAP2, mode | by_build_id | is_data, at, |out| {
            out.put_u32(mmap.pid);
            out.put_u32(mmap.tid);
            out.put_u64(mmap.start);
            out.put_u64(mmap.len);
            out.put_u64(mmap.offset);
            let end = out.len() + 24;
            match mmap.file {
                FileId::Unknown => {}
                FileId::Inode { major, minor, inode, generation } => {
                    out.put_u32(major);
                    out.put_u32(minor);
                    out.put_u64(inode);
                    out.put_u64(generation);
                }
                FileId::BuildId(id) => {
                    out.put_u32(id.len().min(20) as u32);
                    out.extend_from_slice(id);
                }
            }
            out.resize(end, 0);
            out.put_u32(mmap.protection);
            out.put_u32(mmap.flags);
            put_name(out, mmap.path);
        });
    }

    pub fn comm(&mut self, comm: &Comm<'_>, at: SampleId) {
        self.owned(kind::COMM, if comm.exec { misc::COMM_EXEC } else { 0 }, at, |out| {
            out.put_u32(comm.pid);
            out.put_u32(comm.tid);
            put_name(out, comm.name);
        });
    }

    pub fn fork(&mut self, task: &Task, at: SampleId) {
        self.task(kind::FORK, task, at);
    }

    pub fn exit(&mut self, task: &Task, at: SampleId) {
        self.task(kind::EXIT, task, at);
    }

    fn task(&mut self, kind: u32, task: &Task, at: SampleId) {
        self.owned(kind, if task.existing { misc::FORK_EXEC } else { 0 }, at, |out| {
            for id in [task.pid, task.parent_pid, task.tid, task.parent_tid] {
                out.put_u32(id);
            }
            out.put_u64(task.time);
        });
    }

    /// `count` records of the event with this sample `id` were lost.
    pub fn lost(&mut self, id: u64, count: u64, at: SampleId) {
        self.owned(kind::LOST, 0, at, |out| {
            out.put_u64(id);
            out.put_u64(count);
        });
    }

    pub fn ksymbol(&mut self, symbol: &Ksymbol<'_>, at: SampleId) {
        self.owned(kind::KSYMBOL, 0, at, |out| {
            out.put_u64(symbol.address);
            out.put_u32(symbol.len);
            out.put_u16(symbol.kind);
            out.put_u16(symbol.unregister.into());
            put_name(out, symbol.name);
        });
    }

    pub fn bpf_event(&mut self, event: &BpfEvent, at: SampleId) {
        self.owned(kind::BPF_EVENT, 0, at, |out| {
            out.put_u16(if event.unload { BpfEvent::UNLOAD } else { BpfEvent::LOAD });
            out.put_u16(0);
            out.put_u32(event.id);
            out.extend_from_slice(&event.tag);
        });
    }

    pub fn cgroup(&mut self, id: u64, path: &[u8], at: SampleId) {
        self.owned(kind::CGROUP, 0, at, |out| {
            out.put_u64(id);
            put_name(out, path);
        });
    }

    pub fn extension(&mut self, extension: &Extension) {
        extension.encode(&mut self.bytes);
    }

    fn owned(&mut self, kind: u32, misc: u16, at: SampleId, body: impl FnOnce(&mut Vec<u8>)) {
        put_record(&mut self.bytes, kind, misc, |out| {
            body(out);
            at.encode(&self.owner, self.owner_id, out);
        });
    }
}

fn put_name(out: &mut Vec<u8>, name: &[u8]) {
    out.put_padded(&name[..name.len().min(LONGEST_NAME)], 8);
}
