//! `--fail-above` fails for what became more costly, and for nothing else.

use perfdata::extension::{BpfRecord, BpfStats, Extension, Notice, NoticeCode};
use synthetic::{MILLISECOND, Program, Synthetic, XDP};

use super::write;
use crate::common::json::with_verdict;
use crate::common::{Scratch, run};

/// The code and text of the gate's notice, which the exit code must agree with.
#[track_caller]
fn gate(scratch: &Scratch, arguments: &str) -> String {
    let arguments = format!("diff --json --fail-above 10 {arguments}");
    let output = run(&mut scratch.perfbee(&arguments.split(' ').collect::<Vec<_>>()));
    let diff = output.json();
    let notices = diff["notices"].as_array().unwrap().iter();
    let mut said = notices.filter_map(|notice| {
        let code = notice["code"].as_str()?.strip_prefix("diff-")?;
        (notice["warning"] == true).then(|| format!("{code}: {}", notice["text"].as_str().unwrap()))
    });
    let said = said.next_back().unwrap_or_default();
    assert_eq!(
        output.code,
        Some(if said.starts_with("regression") { 3 } else { 0 }),
        "{output:#?}"
    );
    said
}

#[track_caller]
fn says(scratch: &Scratch, arguments: &str, start: &str) {
    let said = gate(scratch, arguments);
    assert!(said.starts_with(start), "{arguments}: {said}");
}

/// Function `n` runs for `milliseconds[n]`, and is sampled once in each.
fn spend(file: &mut Synthetic, tid: u32, milliseconds: &[u64]) {
    for (function, &count) in (0..).zip(milliseconds) {
        (0..count).for_each(|_| _ = file.numbered_sample(tid, &[function], MILLISECOND));
    }
}

fn attached(scratch: &Scratch, name: &str, flags: &str, seconds: u64, milliseconds: &[u64]) {
    let mut file = Synthetic::new();
    file.recorded_by(&format!("perfbee record {flags}"), seconds * 1000 * MILLISECOND);
    spend(&mut file, 1, milliseconds);
    file.save(scratch.path(name));
}

#[test]
fn a_speed_up_passes_and_its_reverse_fails() {
    let scratch = Scratch::new();
    write(&scratch, "slow", &[2400, 400]);
    write(&scratch, "fast", &[600, 400]);
    write(&scratch, "mixed", &[300, 1400]);
    assert_eq!(gate(&scratch, "slow fast"), "");
    says(&scratch, "fast slow", "regression: function_0 grew by 180.00%");
    says(&scratch, "slow mixed", "regression: function_1 grew by 35.71%");
}

#[test]
fn the_only_function_can_regress_but_not_by_a_higher_frequency() {
    let scratch = Scratch::new();
    write(&scratch, "old", &[1000]);
    write(&scratch, "slower", &[2000]);
    let mut file = Synthetic::new();
    (0..4000).for_each(|_| _ = file.numbered_sample(1, &[0], 250));
    file.save(scratch.path("finer"));
    assert_eq!(gate(&scratch, "old finer"), "");
    says(&scratch, "finer slower", "regression: function_0 grew by 100.00%");
}

#[test]
fn several_recordings_prove_what_one_cannot_unless_they_disagree() {
    let scratch = Scratch::new();
    let counts = [950, 1000, 1050, 1250, 1300, 1350, 700, 1900];
    for (name, count) in "abcdefgh".chars().zip(counts) {
        write(&scratch, &name.to_string(), &[count]);
    }
    says(&scratch, "b e", "inconclusive: function_0 grew by 30.00%");
    says(&scratch, "--old a b c --new d e f", "regression: function_0 grew by 30.00%");
    says(&scratch, "--old a b c --new g e h", "inconclusive: function_0 grew by 30.00%");
    let several = ["diff", "--old", "a", "b", "c", "--new", "d", "e", "f", "--absolute"];
    assert_eq!(scratch.ok(&several).stdout.matches("# New: ").count(), 3);
    let picture = scratch.ok(&[&several[..], &["--format", "svg"]].concat()).stdout;
    assert!(picture.contains("function_0 (100.00% → 130.00%, +30.00)"), "{picture}");
}

#[test]
fn a_longer_look_at_a_process_is_no_regression_but_a_longer_job_is() {
    let scratch = Scratch::new();
    attached(&scratch, "old", "-p 1 -- sleep 4", 4, &[500, 500]);
    attached(&scratch, "longer", "-p 1", 12, &[1500, 1500]);
    attached(&scratch, "shorter_and_slower", "-p 1 -- sleep 2", 2, &[600, 600]);
    assert_eq!(gate(&scratch, "old longer"), "");
    says(&scratch, "old longer --absolute", "regression: the total grew by 200.00%");
    says(&scratch, "old shorter_and_slower", "regression: the total grew by 140.00%");

    attached(&scratch, "job", "-a -- old/job 5", 1, &[1000]);
    attached(&scratch, "slow_job", "-a -- new/job 5", 2, &[2000]);
    says(&scratch, "job slow_job", "regression: function_0 grew by 100.00%");
}

#[test]
fn in_a_fixed_time_what_takes_up_the_slack_did_not_regress() {
    let scratch = Scratch::new();
    attached(&scratch, "slow", "-p 1", 3, &[2400, 300, 300]);
    attached(&scratch, "fast", "-p 1", 3, &[1200, 900, 900]);
    says(&scratch, "slow fast", "work-estimated");
    says(&scratch, "fast slow", "regression: function_0 grew by 200.00%");
}

#[test]
fn an_idle_cpu_costs_nothing() {
    let scratch = Scratch::new();
    for (name, busy) in [("slow", 2400), ("fast", 600)] {
        let mut file = Synthetic::new();
        file.recorded_by("perfbee record -a", 3000 * MILLISECOND);
        file.period = MILLISECOND;
        file.switch_to(0, 0).samples(3000 - busy, &["default_idle"]);
        spend(&mut file, 1, &[0, busy]);
        file.save(scratch.path(name));
    }
    assert_eq!(gate(&scratch, "slow fast"), "");
    says(&scratch, "fast slow", "regression: function_1 grew by 300.00%");
}

#[test]
fn a_counted_bpf_program_is_judged_by_its_time_per_run() {
    let scratch = Scratch::new();
    // A run of the program takes `each` microseconds, half of them in a helper, and its caller
    // takes one more. The kernel's account has `counted` of the runs.
    let write = |name: &str, runs: u64, each: u64, counted: u64| {
        let mut file = Synthetic::new();
        let (nanoseconds, partial) = (counted * each * 1000, counted < runs);
        let stats =
            BpfStats { program: 1, runs: counted, nanoseconds, partial, ..BpfStats::default() };
        file.load(&Program::new(1, XDP, "filter")).bpf(BpfRecord::Stats(vec![stats]));
        file.period = MILLISECOND;
        file.samples(runs * each / 2000, &["filter", "caller"]);
        file.samples(runs * each / 2000, &["helper", "filter", "caller"]);
        file.samples(runs / 1000, &["caller"]);
        file.save(scratch.path(name));
    };
    write("old", 200_000, 4, 200_000);
    write("busier", 800_000, 4, 800_000);
    write("unloaded", 200_000, 4, 50_000);
    write("slower", 50_000, 10, 50_000);
    assert_eq!(gate(&scratch, "old busier"), "");
    assert_eq!(gate(&scratch, "old unloaded"), "");
    says(&scratch, "old slower", "regression: filter grew by 150.00% of its time per run");
    let diff = scratch.ok(&["diff", "old", "slower", "--absolute", "--json"]).json();
    let [program] = with_verdict(&diff, "programs", "grew")[..] else { panic!("{diff:#}") };
    assert!(program["old"]["ns_per_run"] == 4000.0 && program["new"]["ns_per_run"] == 10_000.0);
    assert_eq!(with_verdict(&diff, "functions", "grew").len(), 2, "{diff:#}");
}

#[test]
fn a_program_that_went_uncounted_is_no_gain() {
    let scratch = Scratch::new();
    write(&scratch, "whole", &[100]);
    let text = "cannot count filter: its stack is full";
    for (name, notice) in [
        ("warned", Notice::warning(NoticeCode::BpfNotCounted, text)),
        ("noted", Notice::note(NoticeCode::BpfNotCounted, text)),
    ] {
        let mut file = Synthetic::new();
        (0..100).for_each(|_| _ = file.numbered_sample(1, &[0], 1000));
        file.extension(Extension::Notice(notice));
        file.save(scratch.path(name));
    }
    for [old, new] in [["whole", "warned"], ["warned", "whole"]] {
        let line = scratch.refused(&["diff", old, new, "--fail-above", "5"]);
        assert!(line.contains("incomplete counts: warned: cannot count filter"), "{line}");
    }
    scratch.ok(&["diff", "whole", "warned"]);
    scratch.ok(&["diff", "whole", "noted", "--fail-above", "5"]);
}
