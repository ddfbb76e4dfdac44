//! Files that are cut, damaged or made to hurt. Each is read under a memory cap.

use std::fs;
use std::io::Write;

use perfdata::attr::{self, field, read_format};
use perfdata::record::kind;
use perfdata::sample::context;
use perfdata::{Event, RawRecord, Sample, Words, Writer, limits};
use synthetic::{Synthetic, mapping, words};

use crate::common::{Ran, Scratch, perfbee_path, run};

fn read(scratch: &Scratch, bytes: &[u8], command: &str) -> Ran {
    fs::write(scratch.path("perf.data"), bytes).unwrap();
    let script = format!("ulimit -d 1000000; exec timeout 120 \"$0\" {command}");
    let ran = run(scratch.command("sh").args(["-c", &script]).arg(perfbee_path()));
    assert!(matches!(ran.code, Some(0 | 1)) && !ran.stderr.contains("panicked"), "{ran:#?}");
    ran
}

/// The example's bytes, and where each of its samples starts and ends.
fn example() -> (Scratch, Vec<u8>, Vec<(usize, usize)>) {
    let (scratch, bytes) = (Scratch::new(), Synthetic::example().as_file());
    let mut end = u64::from_le_bytes(bytes[40..48].try_into().unwrap()) as usize;
    let mut samples = Vec::new();
    for record in RawRecord::all(&bytes[end..]) {
        end += record.size();
        samples.extend((record.kind == kind::SAMPLE).then_some((end - record.size(), end)));
    }
    samples.truncate(100);
    (scratch, bytes, samples)
}

#[test]
fn a_cut_file_gives_every_whole_sample_and_a_warning() {
    let (scratch, bytes, samples) = example();
    for size in (0..bytes.len()).step_by(211).chain([samples[0].1, samples[99].1, bytes.len() - 1])
    {
        let ran = read(&scratch, &bytes[..size], "script -F tid");
        let whole = samples.iter().filter(|sample| sample.1 <= size).count();
        assert_eq!(ran.stdout.lines().count(), whole, "cut at {size}: {ran:#?}");
        assert_eq!(ran.code == Some(0), whole > 0, "cut at {size}: {ran:#?}");
        assert!(whole == 0 || ran.stderr.contains("warning"), "cut at {size}: {ran:#?}");
    }
}

#[test]
fn damage_in_the_middle_names_its_offset() {
    let (scratch, bytes, samples) = example();
    let start = samples[40].0;
    let (no_size, endless_stack) = (start + 6..start + 8, start + 56..start + 64);
    for (damaged, with, left) in [(no_size, 0, 40), (endless_stack, 0xff, 99)] {
        let mut bytes = bytes.clone();
        bytes[damaged].fill(with);
        let ran = read(&scratch, &bytes, "script -F tid");
        assert_eq!(ran.stdout.lines().count(), left);
        assert!(ran.stderr.contains(&format!("offset {start}")), "{}", ran.stderr);
    }
}

#[test]
fn no_length_in_the_header_is_trusted() {
    let (scratch, bytes, samples) = example();
    let features = samples[99].1.next_multiple_of(8)..bytes.len() - 8;
    for at in (8..104).chain(features).step_by(8) {
        let mut bytes = bytes.clone();
        bytes[at..at + 8].copy_from_slice(&0x7fff_fff0_7fff_fff0_u64.to_le_bytes());
        let ran = read(&scratch, &bytes, "report --header");
        assert!(ran.stdout.contains("hash") || ran.stderr.contains("damaged"), "at {at}: {ran:#?}");
    }
}

#[test]
fn a_compression_bomb_is_refused_at_the_limit() {
    // A zstd frame of blocks that each repeat one byte 128 KB times: 2 GB in all.
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0x58];
    (0..16_000).for_each(|_| frame.write_all(&[0x02, 0x00, 0x10, 0x09]).unwrap());
    let mut file = Synthetic::example();
    file.raw(kind::COMPRESSED, &frame);
    let ran = read(&Scratch::new(), &file.as_file(), "script -F tid");
    assert!(ran.stderr.contains("limit of 128 MB"), "{}", ran.stderr);
}

#[test]
fn a_record_from_before_the_sorting_window_is_kept_with_a_warning() {
    let mut file = Synthetic::new();
    let count = limits::SORT_WINDOW_BYTES / 64_000 * 9 / 8;
    file.samples(count as u64, &["deep"; 8000]);
    file.write_sample(0, Sample { time: 1, ..Sample::default() });
    let stats = Scratch::with(&file).ok(&["report", "--stats", "--json"]).json();
    assert_eq!(stats["events"][0]["samples"], count + 1);
    assert_eq!(stats["notices"][0]["code"], "out-of-order", "{stats}");
}

#[test]
fn more_events_than_the_limit_are_refused() {
    let mut file = Synthetic::example();
    let unused = Event { ids: Vec::new(), ..file.events[0].clone() };
    file.events.resize(limits::EVENTS + 1, unused);
    let ran = read(&Scratch::new(), &file.as_file(), "report");
    assert!(ran.code == Some(1) && ran.stderr.contains("more events or ids"), "{ran:#?}");
}

#[test]
fn many_events_among_many_locations_need_little_memory() {
    const LOCATIONS: u64 = 100_000;
    let mut file = Synthetic::new();
    for address in 0..LOCATIONS {
        let sample = Sample { ip: 1 << 63 | address, ..file.next_sample() };
        file.write_sample(0, sample);
    }
    for period in 2..2000 {
        (file.event, file.period) = (file.add_event("cpu-clock", attr::kind::SOFTWARE, 0), period);
        file.samples(1, &["last", "caller"]);
    }
    let (scratch, bytes) = (Scratch::new(), file.as_file());
    for (flags, rows) in [("--no-children -g none", 1), ("-g none", 2), ("-g flat", 2)] {
        let report =
            read(&scratch, &bytes, &format!("report --json --percent-limit 1 {flags}")).json();
        let last = &report["events"][1998]["rows"];
        assert_eq!(last.as_array().unwrap().len(), rows, "{flags}: {last}");
        let own = last.as_array().unwrap().iter().find(|row| row["symbol"] == "last").unwrap();
        assert_eq!(own["period"], 1999, "{flags}");
    }
}

#[test]
fn samples_that_wait_for_user_frames_have_a_limit() {
    let mut file = Synthetic::new();
    let leader = &mut file.events[0];
    leader.attr.sample_type |= field::READ;
    leader.attr.read_format = read_format::GROUP | read_format::ID;
    leader.ids = (1..=2000).collect();
    // Each member of the group is a sample with a copy of the stack: 1.3 GB in all.
    let ip = file.address("deep");
    // As in any real recording. Only a mapped address is looked up once, and not for each frame.
    file.mmap(mapping("[kernel.kallsyms]_text", ip, 1, ip, None));
    let chain =
        words(&[&[context::KERNEL][..], &[ip; 4000], &[context::USER_DEFERRED, 7]].concat());
    for value in 1..=10 {
        let members = (1..=2000).flat_map(|id| [value, id]);
        let read = words(&[2000].into_iter().chain(members).collect::<Vec<_>>());
        let (read, callchain) = (Words::new(&read), Words::new(&chain));
        let sample = Sample { ip, read, callchain, ..file.next_sample() };
        file.write_sample(0, sample);
    }
    let ran = read(&Scratch::new(), &file.as_file(), "script --max-stack 1 -F period");
    assert_eq!(ran.stdout.lines().count(), 20_000);
    assert!(ran.stderr.contains("(100.0%) lack their user frames"), "{}", ran.stderr);
}

#[test]
fn periods_that_cannot_be_added_up_have_a_warning() {
    let mut file = Synthetic::example();
    file.period = 1 << 63;
    file.samples(2, &["huge"]);
    let report = Scratch::with(&file).ok(&["report", "--json"]).json();
    assert_eq!(report["notices"][0]["code"], "periods-overflow", "{}", report["notices"]);
}

#[test]
fn the_deepest_stack_that_fits_a_record_is_shown() {
    let mut file = Synthetic::new();
    file.samples(1, &["again"; 8000]);
    assert_eq!(Scratch::with(&file).ok(&["report", "-q"]).stdout.matches("again").count(), 8001);
}

#[test]
fn unknown_records_are_skipped_and_counted() {
    let mut file = Synthetic::example();
    file.raw(999, &words(&[1, 2]));
    file.samples(1, &["after"]);
    let stats = Scratch::with(&file).ok(&["report", "--stats", "--json"]).json();
    assert_eq!(
        (&stats["records"]["UNKNOWN_999"], &stats["events"][0]["samples"]),
        (&1.into(), &101.into())
    );
    assert_eq!(stats["notices"][0]["code"], "unknown-records");
}

#[test]
fn hardware_traces_and_unknown_features_are_skipped_with_a_note() {
    let mut file = Synthetic::example();
    file.raw(kind::FEATURE, &words(&[100, 1]));
    // The trace follows its record, and here it looks like another.
    file.raw(kind::AUXTRACE, &words(&[24, 0, 0, 0, 0]));
    file.raw(999, &words(&[1, 2]));
    file.samples(1, &["after"]);
    let stats = Scratch::with(&file).ok(&["report", "--stats", "--json"]).json();
    assert_eq!(stats["events"][0]["samples"], 101);
    let notices = stats["notices"].as_array().unwrap();
    let codes: Vec<_> = notices.iter().map(|notice| &notice["code"]).collect();
    assert_eq!(codes, ["unknown-features", "aux-skipped"]);
    assert!(notices[1]["text"].as_str().unwrap().starts_with("24 bytes"), "{stats}");
}

#[test]
fn a_big_endian_file_is_refused_by_name() {
    let ran = read(&Scratch::new(), b"2ELIFREP\0\0\0\0\0\0\0\x68", "report");
    assert!(ran.code == Some(1) && ran.stderr.contains("big-endian"), "{ran:#?}");
}

#[test]
fn a_pipe_that_ends_early_is_noticed() {
    let (file, scratch) = (Synthetic::example(), Scratch::new());
    let pipe = fs::File::create(scratch.path("piped")).unwrap();
    let mut writer = Writer::pipe(pipe, file.events, &Default::default()).unwrap();
    writer.write(file.records.as_bytes()).unwrap();
    let mut shell = scratch.command("sh");
    let ran = run(shell.args(["-c", "cat piped | \"$0\" script -F tid -i -"]).arg(perfbee_path()));
    assert_eq!(ran.stdout.lines().count(), 100);
    assert!(ran.stderr.contains("never closed"), "{}", ran.stderr);
}
