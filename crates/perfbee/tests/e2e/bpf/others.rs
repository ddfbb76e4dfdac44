//! Whose source a recording keeps.

use std::fs;
use std::process::Stdio;

use super::process::{Recorder, Talker, record_flags};
use super::recorded::{Recorded, assert_hot_line, hits, hits_in};
use crate::support::{Scratch, succeed, workload};

/// Of `three_lines_replacement`, which never runs unless it is put in the tail call's slot.
const IDLE_LINE: &str = "return other & 2;";
const HOT_LINE: &str = "BURN(value, FIRST_COST);";

fn has_text(scratch: &Scratch, text: &str) -> bool {
    let bytes = fs::read(scratch.path("perf.data")).unwrap();
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// It holds `three_lines` loaded.
fn loader() -> (Talker, u32) {
    let mut loader = Talker::workload("bpf_run", &["-l", "three_lines", "0"]);
    let id = loader.id("id");
    loader.hear("loaded");
    (loader, id)
}

#[test]
fn a_program_without_samples_keeps_only_its_outline() {
    let scratch = Scratch::new();
    let (_before, older) = loader();
    let recorder = Recorder::start(&scratch, &["--", "cat"]);
    let (_during, newer) = loader();
    recorder.stop();
    let recorded = Recorded::read(&scratch);
    for program in [older, newer].map(|id| &recorded.programs[&id]) {
        assert_eq!((&*program.name, program.kind_name()), ("three_lines_entry_point", "sched_cls"));
        assert!(program.withheld && !program.has_source() && program.lines.is_empty());
    }
    assert!(!has_text(&scratch, HOT_LINE) && !has_text(&scratch, IDLE_LINE));
}

#[test]
fn a_sampled_program_has_its_source_and_its_idle_neighbour_has_not() {
    for output in ["perf.data", "-"] {
        let scratch = Scratch::new();
        let (_loader, id) = loader();
        fs::write(scratch.path("id"), format!("{id}\n")).unwrap();
        let mut record = scratch.perfbee(&record_flags());
        record.args(["-o", output, "--", &workload("bpf_run"), "-", "200"]);
        record.stdin(fs::File::open(scratch.path("id")).unwrap());
        let hits = if output == "-" {
            let file = fs::File::create(scratch.path("perf.data")).unwrap();
            succeed(record.stdout(file));
            let pipe = Stdio::from(fs::File::open(scratch.path("perf.data")).unwrap());
            hits_in(&succeed(scratch.perfbee(&["script", "--json", "-i", "-"]).stdin(pipe)).stdout)
        } else {
            succeed(&mut record);
            hits(&scratch)
        };
        assert_hot_line(&hits, id, "BURN(");
        assert!(has_text(&scratch, HOT_LINE) && !has_text(&scratch, IDLE_LINE), "{output}");
    }
}

#[test]
fn what_the_target_loads_or_holds_has_its_source_without_samples() {
    let scratch = Scratch::new();
    // The loader is an orphan by the time that it loads.
    let script = format!(
        "exec 3<&0; ({} -w -l three_lines 0 <&3 &); echo orphaned; exec sleep 600",
        workload("bpf_run")
    );
    let mut recorder = Recorder::start(&scratch, &["--", "sh", "-c", &script]);
    recorder.command.hear("orphaned");
    recorder.command.say("");
    recorder.command.hear("loaded");
    recorder.stop();
    assert!(has_text(&scratch, IDLE_LINE));

    let (holder, id) = loader();
    let recorder = Recorder::start(&scratch, &["-p", &holder.process.pid()]);
    Recorded::wait(&scratch, "its holder is found", |recorded| {
        recorded.programs.get(&id).is_some_and(|program| !program.withheld)
    });
    recorder.stop();
    assert!(has_text(&scratch, IDLE_LINE));
}

#[test]
fn a_snapshot_loses_the_source_with_the_last_sample() {
    let scratch = Scratch::new();
    let (_loader, id) = loader();
    let script =
        format!("echo {id} | {} - 100; echo ran; while :; do :; done", workload("bpf_run"));
    let mut record = scratch.perfbee(&record_flags());
    record.args(["--overwrite=4K", "--", "sh", "-c", &script]).stderr(Stdio::null());
    let mut recorder = Talker::start(&mut record);
    recorder.hear("ran");
    let snapshot = || {
        let files = fs::read_dir(scratch.dir()).unwrap().map(|entry| entry.unwrap().path());
        files.into_iter().find(|path| {
            path.extension().is_some_and(|time| time.to_str().unwrap().parse::<u128>().is_ok())
        })
    };
    crate::support::wait_until("the program's samples are overwritten", || {
        recorder.process.signal(rustix::process::Signal::USR2);
        crate::support::wait_until("there is a snapshot", || snapshot().is_some());
        fs::rename(snapshot().unwrap(), scratch.path("perf.data")).unwrap();
        !scratch.ok(&["script"]).stdout.contains("three_lines")
    });
    recorder.process.signal(rustix::process::Signal::INT);
    recorder.finish();
    assert!(Recorded::read(&scratch).programs[&id].withheld && !has_text(&scratch, HOT_LINE));
}
