//! What is inside a recording.

use std::cell::RefCell;
use std::io::Cursor;

use analysis::listing::CodeCosts;
use analysis::programs::{Grouping, summarize};
use analysis::tracepoint::Format;
use analysis::waits::View;
use analysis::{Filter, Options, Profile, Replay, Selected, Selection};
use perfdata::btf::Btf;
use perfdata::extension::{BpfProgram, BpfRecord};
use perfdata::record::{BpfEvent, Ksymbol};
use perfdata::{Extension, Features, Reader};
use synthetic::Synthetic;

/// What precedes an extension in a recording: its tag, and a blank sample id.
const TAG: &[u8] = b"perfbee\x01";
const BLANK_LEN: usize = 48;
const MOST_EXAMINED: usize = 16;

fn replay(bytes: &[u8]) -> Option<Replay> {
    let options = Options { search: crate::search(), ..Options::default() };
    Replay::new(Reader::file(Cursor::new(bytes.to_vec())).ok()?, &options).ok()
}

/// A file or a pipe, through to source lines and instructions.
pub fn recording(data: &[u8]) {
    let Some(mut replay) = replay(data) else { return };
    let mut profile = Profile::new(Filter::default());
    while replay.step(|recording, sample| {
        profile.add(recording, sample);
        recording.frames(sample.leaf);
    }) {}
    let recording = &replay.recording();
    let events: Vec<_> = (0..recording.events().len().min(MOST_EXAMINED)).collect();
    summarize(recording, &profile, &events, Grouping::ByName);
    let selection = &Selection::of_view(View::Cpu, events, &profile);
    let policy = Default::default();
    let costs = CodeCosts::gather(&Selected { recording, profile: &profile, selection, policy });
    for (subject, _) in costs.subjects().into_iter().take(MOST_EXAMINED) {
        costs.listing(recording, subject);
    }
    analysis::notices(recording);
}

/// Each extension that follows a tag, in a recording with samples in the programs that they
/// describe. No length around them need be right, so that more mutations get through.
pub fn extension(data: &[u8]) {
    let mut file = empty();
    for (at, _) in data.windows(TAG.len()).enumerate().filter(|(_, bytes)| *bytes == TAG) {
        let packed = data.get(at + TAG.len() + BLANK_LEN..).unwrap_or_default();
        let Ok(extension) = rmp_serde::from_slice::<Extension>(packed) else { continue };
        file.records.extension(&extension);
        if let Extension::Bpf(BpfRecord::Program(program)) = &extension {
            run(program, &mut file);
        }
    }
    recording(&file.as_pipe());
}

fn empty() -> Synthetic {
    Synthetic::by_perf(Features { arch: Some("x86_64".into()), ..Features::default() })
}

fn run(program: &BpfProgram, file: &mut Synthetic) {
    for function in &program.functions {
        let (address, len) = (function.address, function.len);
        let symbol =
            Ksymbol { address, len, kind: Ksymbol::BPF, unregister: false, name: b"bpf_prog_" };
        file.records.ksymbol(&symbol, file.now());
    }
    file.records
        .bpf_event(&BpfEvent { unload: false, id: program.id, tag: program.tag }, file.now());
    let starts = program.functions.iter().map(|function| function.address);
    for ip in starts.chain(program.lines.iter().map(|line| line.address)) {
        file.sample_at(&[ip]);
    }
}

pub fn btf(data: &[u8]) {
    let Ok(btf) = Btf::parse(data) else { return };
    std::hint::black_box((
        btf.type_names().count(),
        btf.functions().count(),
        btf.maps(),
        btf.string(1),
    ));
}

/// The text of a `format` file, a NUL, and a payload.
pub fn tracepoint(data: &[u8]) {
    thread_local! {
        static EMPTY: RefCell<Replay> = replay(&empty().as_pipe()).unwrap().into();
    }
    let (text, payload) =
        data.split_at(data.iter().position(|byte| *byte == 0).unwrap_or(data.len()));
    let format = Format::parse(&String::from_utf8_lossy(text));
    EMPTY.with_borrow_mut(|empty| {
        format.print(payload.get(1..).unwrap_or_default(), &empty.recording())
    });
}
