//! Recordings with a sample at each of a list of addresses, as perf would write them.

use std::fs::File;

use perfdata::attr::{field, flag, kind};
use perfdata::record::{Comm, FileId, Mmap, PROT_EXEC, PROT_READ, misc};
use perfdata::{Attr, Event, Features, RecordBuf, Sample, SampleId, Writer};

use crate::support::Scratch;

pub const PID: u32 = 4_200_000;

pub fn mapping<'a>(
    path: &'a str,
    start: u64,
    len: u64,
    offset: u64,
    id: Option<&'a [u8]>,
) -> Mmap<'a> {
    let in_kernel = start >> 63 != 0;
    Mmap {
        pid: if in_kernel { u32::MAX } else { PID },
        tid: if in_kernel { 0 } else { PID },
        start,
        len,
        offset,
        file: id.map_or(FileId::Unknown, FileId::BuildId),
        protection: PROT_READ | PROT_EXEC,
        flags: 0,
        path: path.as_bytes(),
        in_kernel,
    }
}

pub fn bytes_of(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// Writes `perf.data`.
pub fn write(scratch: &Scratch, features: &Features, mappings: &[Mmap<'_>], addresses: &[u64]) {
    let attr = Attr {
        kind: kind::SOFTWARE,
        sample_period: 1,
        sample_type: field::IDENTIFIER | field::IP | field::TID | field::TIME,
        flags: flag::SAMPLE_ID_ALL | flag::MMAP | flag::MMAP2 | flag::COMM,
        ..Attr::default()
    };
    let event = Event { name: "cpu-clock".into(), attr, ids: vec![1] };
    let mut records = RecordBuf::new(&event);
    records.comm(&Comm { pid: PID, tid: PID, name: b"made-up", exec: false }, SampleId::default());
    mappings.iter().for_each(|mapping| records.mmap(mapping, SampleId::default()));
    for (time, &ip) in (1..).zip(addresses) {
        let mode = if ip >> 63 != 0 { misc::KERNEL } else { misc::USER };
        records.sample(
            &attr,
            mode,
            &Sample { id: 1, ip, pid: PID, tid: PID, time, ..Sample::default() },
        );
    }
    let mut writer =
        Writer::file(File::create(scratch.path("perf.data")).unwrap(), vec![event], features)
            .unwrap();
    writer.write(records.as_bytes()).unwrap();
    writer.finish(features).unwrap();
}

pub fn another_machine() -> Features {
    Features {
        hostname: Some("another machine".into()),
        os_release: Some("5.0.0".into()),
        ..Features::default()
    }
}
