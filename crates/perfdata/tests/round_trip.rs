//! Whatever is written is read back, in time order, whole or up to a cut.

use std::io::{Cursor, Read, Seek};

use perfbee_perfdata::attr::{field, flag, kind};
use perfbee_perfdata::extension::{BpfBtf, BpfRecord};
use perfbee_perfdata::record::{self, Comm, FileId, Ksymbol, Mmap, Task, misc};
use perfbee_perfdata::{
    Attr, Event, Extension, Features, ReadSummary, Reader, Record, RecordBuf, Sample, SampleId,
    Words, Writer,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const ALWAYS: u64 = field::IDENTIFIER | field::IP | field::TID | field::TIME;
const ROUND_NS: u64 = 1000;

#[derive(Debug, Clone)]
struct Item {
    kind: u8,
    event: usize,
    /// Up to a round later than the round that it is written in.
    delay: u64,
    number: u64,
    name: Vec<u8>,
    words: Vec<u8>,
}

#[derive(Debug, Clone)]
struct Plan {
    events: Vec<Event>,
    rounds: Vec<Vec<Item>>,
    btf_bytes: usize,
    piped: bool,
    features: Features,
}

fn plans() -> impl Strategy<Value = Plan> {
    let item = (
        0..9_u8,
        0..3_usize,
        0..2 * ROUND_NS,
        any::<u64>(),
        vec(1..=255_u8, 0..40),
        vec(any::<[u8; 8]>(), 0..30),
    );
    let item = item.prop_map(|(kind, event, delay, number, name, words)| Item {
        kind,
        event,
        delay,
        number,
        name,
        words: words.concat(),
    });
    let compression = proptest::option::of(1..4_u32);
    (
        vec(0..1_u64 << 25, 3),
        vec(vec(item, 0..20), 0..6),
        0..150_000_usize,
        any::<bool>(),
        compression,
        "\\PC{0,80}",
    )
        .prop_map(|(fields, rounds, btf_bytes, piped, compression, hostname)| {
            let event = |(fields, id): (u64, u64)| Event {
                name: format!("event {id}"),
                attr: Attr {
                    kind: kind::SOFTWARE,
                    sample_type: ALWAYS | fields,
                    flags: flag::SAMPLE_ID_ALL,
                    sample_regs_user: 0b101,
                    ..Attr::default()
                },
                ids: if id == 3 && fields % 2 == 0 { vec![id, 30] } else { vec![id] },
            };
            let features =
                Features { compression, hostname: Some(hostname), ..Features::default() };
            Plan {
                events: fields.into_iter().zip(1..).map(event).collect(),
                rounds,
                btf_bytes,
                piped,
                features,
            }
        })
}

fn sample<'a>(item: &'a Item, event: &Event, time: u64) -> Sample<'a> {
    let attr = &event.attr;
    let number = |wanted| if attr.samples(wanted) { item.number >> 32 } else { 0 };
    let bytes = |wanted, bytes: &'a [u8]| if attr.samples(wanted) { bytes } else { &[] };
    Sample {
        id: event.ids[0],
        ip: item.number,
        pid: 7,
        tid: item.number as u32,
        time,
        addr: number(field::ADDR),
        cpu: if attr.samples(field::CPU) { 3 } else { u32::MAX },
        period: number(field::PERIOD),
        read: Words::new(bytes(field::READ, &[5; 8])),
        callchain: Words::new(bytes(field::CALLCHAIN, &item.words)),
        raw: bytes(field::RAW, &[6; 12]),
        branches: Words::new(bytes(field::BRANCH_STACK, &item.words[..item.words.len() / 24 * 24])),
        regs_abi: 2 * u64::from(attr.samples(field::REGS_USER)),
        user_regs: Words::new(bytes(field::REGS_USER, &[7; 16])),
        user_stack: bytes(field::STACK_USER, &item.name),
        frame_pointer_chain: Words::default(),
        weight: number(field::WEIGHT | field::WEIGHT_STRUCT),
        cgroup: number(field::CGROUP),
    }
}

/// Adds the item's record, and describes it.
fn put(item: &Item, events: &[Event], time: u64, out: &mut RecordBuf) -> String {
    let (number, name, at) =
        (item.number, &item.name[..], SampleId { time, ..SampleId::default() });
    let (pid, tid) = ((number >> 32) as u32, number as u32);
    let record = match item.kind {
        0 => {
            let file = FileId::BuildId(&[9; 20]);
            let mmap =
                Mmap { pid, tid, start: number, len: 1, file, path: name, ..Mmap::default() };
            out.mmap(&mmap, at);
            Record::Mmap(mmap)
        }
        1 => {
            let comm = Comm { pid, tid, name, exec: tid % 2 == 0 };
            out.comm(&comm, at);
            Record::Comm(comm)
        }
        2 => {
            let task = Task { pid, tid, time, ..Task::default() };
            out.fork(&task, at);
            Record::Fork(task)
        }
        3 => {
            let symbol =
                Ksymbol { address: number, len: tid, kind: 1, unregister: pid % 2 == 0, name };
            out.ksymbol(&symbol, at);
            Record::Ksymbol(symbol)
        }
        4 => {
            out.cgroup(number, name, at);
            Record::Cgroup { id: number, path: name }
        }
        _ => {
            let sample = sample(item, &events[item.event], time);
            out.sample(&events[item.event].attr, misc::USER, &sample);
            return format!("{sample:?}");
        }
    };
    format!("{record:?}")
}

fn btf(plan: &Plan) -> Extension {
    let data = (0..plan.btf_bytes).map(|at| (at % 251) as u8).collect();
    Extension::Bpf(BpfRecord::Btf(BpfBtf { id: 1, data }))
}

struct Written {
    bytes: Vec<u8>,
    /// Each record's time and description, and the size of the file once it was written.
    records: Vec<(u64, String, u64)>,
}

fn write(plan: &Plan) -> Written {
    let mut file = tempfile::tempfile().unwrap();
    let (output, mut events) = (file.try_clone().unwrap(), plan.events.clone());
    let late_ids = events[2].ids.split_off(1);
    let mut writer = match plan.piped {
        true => Writer::pipe(output, events, &plan.features).unwrap(),
        false => Writer::file(output, events, &plan.features).unwrap(),
    };
    let (mut out, mut records) = (RecordBuf::new(&plan.events[0]), Vec::new());
    writer.add_ids(2, &late_ids).unwrap();
    out.extension(&btf(plan));
    for (round, items) in (1..).zip(&plan.rounds) {
        for item in items {
            let time = round * ROUND_NS + item.delay;
            let text = put(item, &plan.events, time, &mut out);
            writer.write(out.as_bytes()).unwrap();
            out.clear();
            records.push((time, text, writer.size()));
        }
        writer.finish_round().unwrap();
    }
    writer.write(out.as_bytes()).unwrap();
    writer.finish(&plan.features).unwrap();
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    Written { bytes, records }
}

fn read(mut reader: Reader) -> (Vec<(u64, String)>, Vec<Extension>, ReadSummary) {
    let (mut records, mut extensions) = (Vec::new(), Vec::new());
    while let Some(mut batch) = reader.next_batch() {
        extensions.append(&mut batch.extensions);
        records.extend(batch.records().map(|found| {
            let attr = &batch.header.events[found.event].attr;
            let text = match found.raw.kind {
                record::kind::SAMPLE => {
                    Sample::parse(found.raw.body, attr).map(|it| format!("{it:?}"))
                }
                _ => Record::parse(found.raw).map(|it| format!("{it:?}")),
            };
            (found.time, text.unwrap_or_default())
        }));
    }
    (records, extensions, reader.summary())
}

/// The records that are whole in the first `size` bytes, in time order.
fn expected(written: &Written, size: usize) -> Vec<(u64, String)> {
    let whole = written.records.iter().filter(|record| record.2 <= size as u64);
    let mut records: Vec<_> = whole.map(|record| (record.0, record.1.clone())).collect();
    records.sort_by_key(|record| record.0);
    records
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn everything_comes_back_in_time_order(plan in plans()) {
        let written = write(&plan);
        let reader = Reader::file(Cursor::new(written.bytes.clone())).unwrap();
        prop_assert_eq!(&reader.header().events, &plan.events);
        prop_assert_eq!(&reader.header().features, &plan.features);
        let (records, extensions, summary) = read(reader);
        prop_assert_eq!(records, expected(&written, usize::MAX));
        prop_assert_eq!(extensions, [btf(&plan)]);
        prop_assert_eq!(ReadSummary { records: Default::default(), ..summary }, ReadSummary::default());
    }

    #[test]
    fn a_cut_leaves_every_whole_record_and_is_noticed(plan in plans(), cut in any::<prop::sample::Index>()) {
        let written = write(&Plan { btf_bytes: 0, ..plan });
        let size = cut.index(written.bytes.len());
        let (records, noticed) = match Reader::file(Cursor::new(written.bytes[..size].to_vec())) {
            Ok(reader) => {
                let (records, _, summary) = read(reader);
                (records, summary.unclosed || summary.cut_at.is_some() || !summary.damaged_features.is_empty())
            }
            Err(_) => (Vec::new(), true),
        };
        prop_assert_eq!(records, expected(&written, size));
        prop_assert!(noticed);
    }

    #[test]
    fn changed_bytes_never_make_more_records_than_fit(plan in plans(), changes in vec(any::<(prop::sample::Index, u8)>(), 1..8)) {
        let features = Features { compression: None, ..plan.features.clone() };
        let mut bytes = write(&Plan { btf_bytes: 0, features, ..plan }).bytes;
        let size = bytes.len();
        changes.into_iter().for_each(|(at, byte)| bytes[at.index(size)] = byte);
        let records = Reader::file(Cursor::new(bytes)).map_or(0, |reader| read(reader).0.len());
        prop_assert!(records <= size / record::HEADER_SIZE);
    }
}
