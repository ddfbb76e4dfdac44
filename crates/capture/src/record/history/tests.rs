use perfdata::extension::{BpfBtf, BpfProgram, BpfRecord, BpfStats, Item, items};
use perfdata::record::{BpfEvent, Comm, Ksymbol, Mmap, Task};
use perfdata::{Extension, Reader, Record, RecordBuf, SampleId};

use super::*;
use crate::sys::perf_event::dummy_attr;

/// A history that keeps one round, each of 100 ns.
struct Fixture {
    history: History,
    out: RecordBuf,
    now: u64,
}

impl Fixture {
    fn new() -> Self {
        let event = Event { name: "dummy".into(), attr: dummy_attr(0, 1), ids: vec![1] };
        Self { out: RecordBuf::new(&event), history: History::new(1, vec![event], 0), now: 0 }
    }

    fn at(&self, offset: u64) -> SampleId {
        SampleId { time: self.now + offset, ..SampleId::default() }
    }

    fn rounds(&mut self, count: usize) {
        for _ in 0..count {
            self.now += 100;
            self.history.write(self.out.as_bytes());
            self.history.finish_round(self.now);
            self.out.clear();
        }
    }

    fn map(&mut self, pid: u32, (start, len): (u64, u64), path: &str, at: SampleId) {
        self.out.mmap(&Mmap { pid, start, len, path: path.as_bytes(), ..Mmap::default() }, at);
    }

    fn program(&mut self, id: u32, unload: bool) {
        let address = u64::from(id) << 8;
        let symbol = Ksymbol { address, len: 8, unregister: unload, ..Ksymbol::default() };
        self.out.ksymbol(&symbol, self.at(1));
        self.out.bpf_event(&BpfEvent { unload, id, tag: [0; 8] }, self.at(2));
        if !unload {
            let program = BpfProgram { id, btf_id: id, ..BpfProgram::default() };
            self.describe(BpfRecord::Btf(BpfBtf { id, data: vec![0; 100] }));
            self.describe(BpfRecord::Program(program.into()));
        }
    }

    fn describe(&mut self, record: BpfRecord) {
        self.out.extension(&Extension::Bpf(record));
    }

    fn past(&self) -> Vec<String> {
        let describe = |item| match item {
            Item::Record(raw) => match Record::parse(raw).unwrap() {
                Record::Mmap(mmap) => format!("{} maps {}", mmap.pid, mmap.path.escape_ascii()),
                Record::Comm(comm) => format!("{} is {}", comm.tid, comm.name.escape_ascii()),
                Record::Fork(task) => format!("{} copies {}", task.pid, task.parent_pid),
                Record::Ksymbol(symbol) => format!("symbol {}", symbol.address >> 8),
                Record::BpfEvent(event) => format!("load {}", event.id),
                other => format!("{other:?}"),
            },
            Item::Extension(extension) => match *extension {
                Extension::Bpf(BpfRecord::Btf(btf)) => format!("btf {}", btf.id),
                Extension::Bpf(BpfRecord::Program(program)) => format!("program {}", program.id),
                other => format!("{other:?}"),
            },
        };
        items(self.history.past.records().as_bytes()).map(describe).collect()
    }
}

fn child(pid: u32, parent: u32) -> Task {
    Task { pid, tid: pid, parent_pid: parent, parent_tid: parent, ..Task::default() }
}

#[test]
fn a_child_keeps_what_its_dead_parent_had_mapped() {
    let mut f = Fixture::new();
    f.out.comm(&Comm { pid: 1, tid: 1, name: b"parent", exec: true }, f.at(1));
    f.map(1, (0x1000, 0x3000), "partly-covered", f.at(2));
    f.map(1, (0x2000, 0x1000), "covered", f.at(3));
    // Another CPU's ring has the mapping that came before the fork, and is read a round later.
    let before_fork = f.at(50);
    f.out.fork(&child(2, 1), f.at(60));
    f.out.exit(&child(1, 0), f.at(70));
    f.rounds(1);
    f.map(1, (0x2000, 0x4000), "late", before_fork);
    f.rounds(3);
    assert_eq!(f.past(), ["2 is parent", "2 maps partly-covered", "2 maps late"]);
}

#[test]
fn what_workers_share_is_written_once() {
    let mut f = Fixture::new();
    (1..=1000).for_each(|page| f.map(1, (page << 12, 0x1000), "shared", f.at(1)));
    for pid in [2, 3] {
        f.out.fork(&child(pid, 1), f.at(2));
        f.map(pid, (u64::from(pid) << 32, 0x1000), "own", f.at(2));
    }
    f.rounds(4);
    let changes = ["2 copies 1", "2 maps own", "3 copies 2", "3 maps //anon", "3 maps own"];
    assert_eq!(f.past(), [&["1 maps shared"; 1000][..], &changes].concat());
}

#[test]
fn what_has_come_and_gone_takes_no_memory() {
    let mut f = Fixture::new();
    f.program(1, false);
    for id in 2..2000 {
        f.out.fork(&child(id, 1), f.at(1));
        f.map(id, (0x1000, 0x1000), "brief", f.at(2));
        f.program(id, false);
        f.rounds(1);
        f.out.exit(&child(id, 1), f.at(3));
        f.program(id, true);
    }
    f.rounds(3);
    assert_eq!(f.past(), ["btf 1", "program 1", "symbol 1", "load 1"]);
    assert_eq!(f.history.rounds.len(), 1);
}

#[test]
fn runs_from_before_the_window_are_left_out() {
    let stats =
        |from, until, runs| BpfStats { program: 1, from, until, runs, ..Default::default() };
    let mut f = Fixture::new();
    f.program(1, false);
    f.describe(BpfRecord::Stats(vec![stats(0, 90, 1000)]));
    f.rounds(1);
    f.describe(BpfRecord::Stats(vec![stats(0, 190, 1007)]));
    f.rounds(1);

    let file = tempfile::NamedTempFile::new().unwrap();
    let snapshot = f.history.snapshot(&Features::default(), f.now, true);
    snapshot.write(file.reopen().unwrap()).unwrap();
    let mut reader = Reader::file(file.reopen().unwrap()).unwrap();
    let extensions = std::iter::from_fn(|| reader.next_batch()).flat_map(|batch| batch.extensions);
    let last = extensions.filter(|e| matches!(e, Extension::Bpf(BpfRecord::Stats(_)))).last();
    assert_eq!(last, Some(Extension::Bpf(BpfRecord::Stats(vec![stats(90, 190, 7)]))));
}
