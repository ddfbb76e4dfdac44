//! The command line: where output goes, and what is refused.

use std::fs;

use perfdata::attr::kind;
use synthetic::Synthetic;

use crate::common::exports::folded;
use crate::common::{Scratch, succeed};

fn one_sample() -> Scratch {
    let mut file = Synthetic::new();
    file.numbered_sample(1, &[0], 1000);
    Scratch::with(&file)
}

#[test]
fn the_format_follows_the_extension_unless_it_is_given() {
    let scratch = one_sample();
    let gzip = b"\x1f\x8b".as_slice();
    for (flags, file, start) in [
        (&[][..], "perf.html", b"<!doctype html>".as_slice()),
        (&["--format", "svg"], "perf.svg", b"<?xml"),
        (&["--format", "pprof"], "perf.pb.gz", gzip),
        (&["--format", "firefox"], "perf.json.gz", gzip),
        (&["-o", "a.json"], "a.json", b"{\"meta\""),
        (&["-o", "a.SVG"], "a.SVG", b"<?xml"),
        (&["-o", "a.svg", "--format", "html"], "a.svg", b"<!doctype html>"),
    ] {
        scratch.ok(&[&["export"], flags].concat());
        assert!(fs::read(scratch.path(file)).unwrap().starts_with(start), "{flags:?}");
    }
    let mut piped = scratch.perfbee(&["export", "-i", "-", "--format", "folded"]);
    piped.stdin(fs::File::open(scratch.path("perf.data")).unwrap());
    assert!(succeed(&mut piped).stdout.ends_with("thread_1;function_0 1000\n"));
}

#[test]
fn bad_requests_are_refused_and_leave_every_file_as_it_was() {
    let scratch = one_sample();
    fs::write(scratch.path("kept.html"), "kept").unwrap();
    let recording = fs::read(scratch.path("perf.data")).unwrap();
    for (flags, cause) in [
        (&["-o", "a.xyz"][..], "--format"),
        (&["--format", "png"], "folded"),
        (&["--format", "html", "-o", "perf.data"], "the recording being read"),
        (&["--format", "html", "-o", "."], "folder"),
        (&["-o", "absent/a.html"], "absent/a.html"),
        (&["--format", "svg", "-o", "/dev/full"], "No space left"),
        (&["-o", "kept.html", "-i", "absent.data"], "absent.data"),
        (&["-o", "kept.html", "--view", "wall"], "--off-cpu"),
        (&["-o", "kept.html", "-e", "cycles"], "it has cpu-clock"),
        (&["-o", "kept.html", "--comms", "nobody"], "filters"),
    ] {
        let error = scratch.refused(&[&["export"], flags].concat());
        assert!(error.contains(cause), "{flags:?}: {error}");
    }
    assert_eq!(fs::read_to_string(scratch.path("kept.html")).unwrap(), "kept");
    assert_eq!(fs::read(scratch.path("perf.data")).unwrap(), recording);
    assert_eq!(fs::read_dir(scratch.dir()).unwrap().count(), 2);
}

#[test]
fn a_second_event_is_named_and_can_be_chosen() {
    let mut file = Synthetic::example();
    file.event = file.add_event("page-faults/period=1/", kind::SOFTWARE, 2);
    let scratch = Scratch::with(file.samples(7, &["insert", "main"]));
    let report = scratch.ok(&["report", "--json"]).json();
    let faults = report["events"][1]["event"].as_str().unwrap();
    let note = scratch.ok(&["export", "--format", "folded"]).stderr;
    assert!(note.contains(&format!("-e chooses {faults}")), "{note}");
    let total: u64 = folded(&scratch, &["-e", faults]).iter().map(|(_, cost)| cost).sum();
    assert_eq!(report["events"][1]["period"], total);
}
