//! What is saved of a program, and who can read it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use capture::sys::programs::Program;
use perfdata::extension::{BpfMap, BpfProgram, BpfRecord, BpfTailCall};

use super::process::{Recorder, Talker, record_flags};
use super::recorded::{Recorded, assert_hot_line, hits};
use crate::support::{Scratch, guest, perfbee_path, perfs, succeed, wait_until, workload};

/// Milliseconds for a workload that the test ends.
const FOR_EVER: &str = "600000";
const ONE_LINE: &str = "the work of one_line_0000";

fn wait_until_unloaded(id: u32) {
    wait_until("the program is gone", || Program::by_id(id).is_err());
}

#[test]
fn three_lines_have_their_known_shares() {
    let scratch = Scratch::new();
    let mut recorder =
        Recorder::start(&scratch, &["--", &workload("bpf_run"), "three_lines", FOR_EVER]);
    recorder.command.hear("id");
    // One standard error is then a point.
    recorder.wait_for_more_samples(2500);
    recorder.stop();

    let report = scratch.ok(&["report", "--json", "--sort", "symbol,srcline"]).json();
    let rows = report["events"][0]["rows"].as_array().unwrap().iter();
    let rows: Vec<_> =
        rows.filter(|row| row["srcline"].to_string().contains("three_lines.bpf.c")).collect();
    // An emulator takes long over calls and returns, whose cost is not known by construction.
    let known = rows.iter().filter(|row| guest().is_none() || row.to_string().contains("BURN("));
    let total: f64 = known.map(|row| row["samples"].as_f64().unwrap()).sum();
    for (function, text, share) in [
        ("_first_sub_function_of_three", "BURN(value, FIRST_COST);", 50.0),
        ("_second_sub_function_of_three", "BURN(value, SECOND_COST);", 30.0),
        ("_three_lines_tail_call_target", "BURN(value, THIRD_COST);", 20.0),
    ] {
        let row = rows.iter().find(|row| row["source"] == text).expect(text);
        assert!(row["symbol"].as_str().unwrap().ends_with(function), "{row}");
        let found = 100.0 * row["samples"].as_f64().unwrap() / total;
        assert!((found - share).abs() <= 5.0, "{text} has {found:.1}% of {total}: {rows:#?}");
    }
}

#[test]
fn a_program_that_another_process_loads_has_its_lines() {
    host_only!();
    let scratch = Scratch::new();
    let mut target = Talker::workload("bpf_run", &["-", FOR_EVER]);
    target.hear("waiting");
    let recorder = Recorder::start(&scratch, &["-p", &target.process.pid()]);
    let mut loader = Talker::workload("bpf_run", &["-l", "one_line", "0"]);
    let id = loader.id("id");
    target.say(&id.to_string());
    target.hear("id");
    recorder.wait_for_more_samples(200);
    recorder.stop();

    assert_hot_line(&hits(&scratch), id, ONE_LINE);
    let named = Recorded::read(&scratch).records.into_iter().any(|record| {
        matches!(record, BpfRecord::Loader(found) if found.program == id
            && found.pid == loader.process.0.id() && found.comm == "bpf_run" && !found.inferred)
    });
    assert!(named, "the loader is not named");
}

#[test]
fn anyone_gets_the_same_report_once_the_programs_are_gone() {
    host_only!();
    let scratch = Scratch::new();
    let mut target = Talker::workload("bpf_run", &["three_lines", FOR_EVER]);
    let id = target.id("id");
    let args = ["record", "-e", "cpu-clock:k", "-F", "997", "-g", "-p", &target.process.pid()];
    let recorder = Recorder::start_with(&scratch, &mut scratch.perfbee(&args));
    recorder.wait_for_more_samples(200);
    recorder.stop();

    let report = ["report", "--json", "--sort", "dso,symbol,srcline", "--children", "-g", "none"];
    let kernel_rows = |ran: crate::support::Ran| {
        let mut rows = ran.json()["events"][0]["rows"].as_array().unwrap().clone();
        rows.retain(|row| {
            row["dso"] == "[kernel.kallsyms]" || row["dso"].to_string().contains("bpf_prog_")
        });
        rows
    };
    let before = kernel_rows(scratch.ok(&report));
    for wanted in
        ["BURN(value, FIRST_COST);", "second_sub_function_of_three(value)", "bpf_prog_test_run_skb"]
    {
        assert!(before.iter().any(|row| row.to_string().contains(wanted)), "{wanted}: {before:#?}");
    }
    drop(target);
    wait_until_unloaded(id);

    for path in [scratch.dir(), &scratch.path("perf.data")] {
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    let mut as_nobody = scratch.command(workload("confine"));
    as_nobody.args(["-u", "65534"]).arg(perfbee_path()).args(report);
    assert_eq!(kernel_rows(succeed(&mut as_nobody)), before);
}

#[test]
fn perf_shows_the_same_bpf_symbols() {
    host_only!();
    let scratch = Scratch::new();
    let [brief, run, demo] = ["bpf_brief", "bpf_run", "xdp_demo"].map(workload);
    let script = format!("{brief} 100 300 && {run} three_lines 50 && {demo} 50");
    scratch.ok(&[&record_flags()[..], &["--bpf-capture", "exact", "--", "sh", "-c", &script]].concat());

    let in_bpf = |listing: &str| -> Vec<String> {
        let lines = listing.lines().filter(|line| line.contains(" bpf_prog_"));
        lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    let args = ["script", "--ns", "-F", "time,ip,sym"];
    let ours = in_bpf(&scratch.ok(&args).stdout);
    for name in ["_one_line_00", "_first_sub_function_of_three", "_inspect_payload"] {
        assert!(ours.iter().any(|line| line.contains(name)), "{name} has no samples");
    }
    for perf in perfs() {
        let ran = succeed(scratch.command(&perf).args(args));
        assert_eq!(ran.stderr, "", "{perf:?}");
        assert_eq!(in_bpf(&ran.stdout), ours, "{perf:?}");
    }
}

#[test]
fn a_tail_call_slot_is_followed_when_it_is_replaced() {
    let scratch = Scratch::new();
    let args = ["--", &workload("bpf_run"), "-l", "-e", "-s", "three_lines", "600"];
    let mut recorder = Recorder::start(&scratch, &args);
    let entry = recorder.command.id("id");
    let slots = |recorded: &Recorded| -> Vec<BpfTailCall> {
        let tables = recorded.programs.get(&entry).map_or(&[][..], |program| &program.map_ids);
        let own = recorded.records.iter().filter_map(|record| match record {
            BpfRecord::TailCall(call) if tables.contains(&call.map) => Some(*call),
            _ => None,
        });
        own.collect()
    };
    Recorded::wait(&scratch, "the slot is seen", |recorded| !slots(recorded).is_empty());
    recorder.command.say("");
    let replaced: u64 = recorder.command.hear("replaced").parse().unwrap();
    recorder.command.hear("done");
    Recorded::wait(&scratch, "the change is seen", |recorded| slots(recorded).len() > 1);
    recorder.stop();

    let (recorded, hits) = (Recorded::read(&scratch), hits(&scratch));
    let [first, second, ..] = slots(&recorded)[..] else { panic!("{:?}", slots(&recorded)) };
    for (call, name, before) in
        [(first, "three_lines_tail_call_target", true), (second, "three_lines_replacement", false)]
    {
        assert_eq!((call.slot, &*recorded.programs[&call.program].name), (0, name));
        assert_hot_line(&hits, call.program, "THIRD_COST");
        let mut own = hits.iter().filter(|hit| hit.id == Some(call.program));
        assert!(own.all(|hit| hit.program == name && (hit.time < replaced) == before), "{name}");
    }
    let name = "three_lines_tail_calls".to_owned();
    let table = BpfMap { id: first.map, kind: 3, name, key_size: 4, value_size: 4, max_entries: 2 };
    assert!(recorded.records.contains(&BpfRecord::Map(table)), "the table is not described");
}

#[test]
fn a_thousand_programs_are_loaded_already() {
    let scratch = Scratch::new();
    let mut target = Talker::workload("bpf_run", &["-l", "-f", "1000", "one_line", FOR_EVER]);
    let id = target.id("id");
    let recorder = Recorder::start(&scratch, &["-p", &target.process.pid()]);
    target.say("");
    recorder.wait_for_more_samples(100);
    recorder.stop();

    assert_hot_line(&hits(&scratch), id, ONE_LINE);
    let recorded = Recorded::read(&scratch);
    let held = recorded.records.iter().filter_map(|record| match record {
        BpfRecord::Loader(found) if found.inferred && found.pid == target.process.0.id() => {
            Some(&recorded.programs[&found.program])
        }
        _ => None,
    });
    assert_eq!(
        held.filter(|program| program.name == "filler" && !program.code.is_empty()).count(),
        1000
    );
}

/// Records a program twice: fetched by id, and copied while the recorder could fetch nothing.
fn fetched_and_copied(args: &[&str]) -> (Scratch, BpfProgram) {
    let (by_id, by_copy) = (Scratch::new(), Scratch::new());
    let mut target = Talker::workload("bpf_run", &[&["-w", "-e"], args].concat());
    target.hear("waiting");
    let pid = target.process.pid();
    let fetcher = Recorder::start(&by_id, &["--bpf-capture", "user", "--", "sleep", "600"]);
    let copier = Recorder::start(&by_copy, &["--bpf-capture", "exact", "-p", &pid]);
    let id = copier.while_stopped(|| {
        target.say("");
        let id = target.id("id");
        target.hear("done");
        fetcher.stop();
        target.finish();
        wait_until_unloaded(id);
        id
    });
    copier.command.finish();

    let [fetched, copied] = [&by_id, &by_copy].map(Recorded::read);
    let described = |recorded: &Recorded| {
        let program = &recorded.programs[&id];
        let mut parts = recorded.records.clone();
        parts.retain(|record| match record {
            BpfRecord::Btf(btf) => btf.id == program.btf_id,
            BpfRecord::Map(map) => program.map_ids.contains(&map.id),
            _ => false,
        });
        // Filling a tail call's slot rewrites the jump to it.
        (BpfProgram { code: vec![0; program.code.len()], ..program.clone() }, parts)
    };
    let ((by_id, its_parts), (copy, parts)) = (described(&fetched), described(&copied));
    assert_eq!((&copy.functions, &copy.lines), (&by_id.functions, &by_id.lines));
    for (copied, fetched) in copy.translated.chunks(8).zip(by_id.translated.chunks(8)) {
        assert_eq!(copied, fetched);
    }
    assert!(copy == by_id, "the copy of {args:?} differs");
    assert!(parts == its_parts, "the BTF or the maps of {args:?} differ");
    (by_copy, copied.programs[&id].clone())
}

#[test]
fn the_kernels_copy_equals_what_bpf_returns() {
    guest_only!();
    let (_, program) = fetched_and_copied(&["three_lines", "0"]);
    assert_eq!((program.functions.len(), program.map_ids.len()), (3, 1));
}

#[test]
fn a_huge_program_with_a_huge_btf_is_copied_whole() {
    guest_only!();
    let (scratch, program) = fetched_and_copied(&["-b", "1200000", "huge", "300"]);
    assert!(program.code.len() > 300_000, "{} bytes", program.code.len());
    let is_huge =
        |record: &BpfRecord| matches!(record, BpfRecord::Btf(btf) if btf.data.len() > 1 << 20);
    assert!(Recorded::read(&scratch).records.iter().any(is_huge));
    assert_hot_line(&hits(&scratch), program.id, "// the l");
}

#[test]
fn a_program_that_the_kernel_loads_is_copied() {
    guest_only!();
    // One has no programs that load others, and the other no fentry.
    if matches!(guest().as_deref(), Some("5.10" | "arm64")) {
        skip!("kernel-lacks-it");
    }
    let scratch = Scratch::new();
    let mut target = Talker::workload("bpf_run", &["-w", "-k", "one_line", "200"]);
    target.hear("waiting");
    let recorder = Recorder::start(&scratch, &["-p", &target.process.pid()]);
    let id = recorder.while_stopped(|| {
        target.say("");
        let id = target.id("id");
        target.finish();
        wait_until_unloaded(id);
        id
    });
    recorder.command.finish();
    assert_hot_line(&hits(&scratch), id, ONE_LINE);
}

#[test]
fn statistics_count_every_run() {
    guest_only!();
    let scratch = Scratch::new();
    let mut target = Talker::workload("bpf_run", &["-l", "-e", "one_line", "200"]);
    let id = target.id("id");
    let recorder = Recorder::start(&scratch, &["--bpf-stats", "-p", &target.process.pid()]);
    target.say("");
    let runs: u64 = target.hear("runs").parse().unwrap();
    recorder.stop();

    let stats = Recorded::read(&scratch).stats(id);
    assert_eq!((stats.runs, stats.partial), (runs, false));
    assert!(stats.nanoseconds > runs && stats.nanoseconds < stats.until - stats.from, "{stats:?}");

    let before = Program::by_id(id).unwrap().runs().unwrap();
    let mut again = Talker::workload("bpf_run", &["-", "20"]);
    again.say(&id.to_string());
    again.finish();
    assert_eq!(Program::by_id(id).unwrap().runs().unwrap(), before, "statistics were left on");
}

#[test]
fn hardening_never_misplaces_a_line() {
    guest_only!();
    let (scratch, setting) = (Scratch::new(), "/proc/sys/net/core/bpf_jit_harden");
    let before = fs::read(setting).unwrap();
    fs::write(setting, "2").unwrap();
    let run = workload("bpf_run");
    let args = [&record_flags()[..], &["--", &run, "three_lines", "400"]].concat();
    let ran = crate::support::run(&mut scratch.perfbee(&args));
    fs::write(setting, before).unwrap();
    assert_eq!(ran.code, Some(0), "{ran:?}");

    let warned =
        Recorded::read(&scratch).notice("bpf-lines-dropped").is_some_and(|notice| notice.warning);
    let hits = hits(&scratch);
    for (function, text) in
        [("_first_sub_function_of_three", "FIRST"), ("_second_sub_function_of_three", "SECOND")]
    {
        let own: Vec<_> = hits.iter().filter(|hit| hit.symbol.ends_with(function)).collect();
        let right = own
            .iter()
            .filter(|hit| if warned { hit.source.is_empty() } else { hit.source.contains(text) });
        assert!(right.count() * 2 > own.len(), "{warned} {own:?}");
    }
}
