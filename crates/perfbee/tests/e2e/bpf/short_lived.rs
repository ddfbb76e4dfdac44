//! Programs that come and go at once, at the same addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::unix::fs::chown;
use std::process::{Command, Stdio};

use super::process::{Recorder, Talker, record_flags};
use super::recorded::{Hit, Recorded, assert_hot_line, hits, hits_in};
use crate::support::{Ran, Scratch, guest, perfbee_path, succeed, wait_until, workload};

/// What `bpf_brief` says of each program, by id: its name, and when it ran.
struct Lives(BTreeMap<u32, (String, Range<u64>)>);

impl Lives {
    fn parse(output: &str) -> Self {
        let life = |line: &str| {
            let [name, id, from, until] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some((id.parse().ok()?, (name.to_owned(), from.parse().ok()?..until.parse().ok()?)))
        };
        Self(output.lines().filter_map(life).collect())
    }

    /// Checks that each sample is in the program that was running then. Returns the ids of the
    /// sampled programs that have no source.
    #[track_caller]
    fn check(&self, hits: &[Hit]) -> BTreeSet<u32> {
        let (mut sampled, mut bare) = (BTreeSet::new(), BTreeSet::new());
        for hit in hits.iter().filter(|hit| hit.symbol.contains("one_line_")) {
            let id = hit.id.unwrap_or_else(|| panic!("{hit:?} has no program"));
            let (name, ran) = self.0.get(&id).unwrap_or_else(|| panic!("{hit:?} is a stranger's"));
            assert!(ran.contains(&hit.time), "{name} ran during {ran:?}: {hit:?}");
            assert!(hit.symbol.ends_with(name) && hit.program == *name, "{name}: {hit:?}");
            assert!(
                !hit.source.contains("one_line_") || hit.source.contains(name),
                "{name}: {hit:?}"
            );
            sampled.insert(id);
            bare.extend(hit.source.is_empty().then_some(id));
        }
        assert!(sampled.len() >= 5, "only {sampled:?} of {} have samples", self.0.len());
        bare
    }

    /// Checks that the recording names each program, and tells how many it missed. Returns which
    /// of these programs those are.
    #[track_caller]
    fn missed(&self, recorded: &Recorded) -> BTreeSet<u32> {
        let all_missed = recorded
            .programs
            .values()
            .filter(|program| program.code.is_empty() && !program.withheld)
            .count();
        assert_eq!(recorded.totals().missed, all_missed as u64);
        let told = recorded.notice("bpf-missed").map(|notice| &notice.text);
        assert_eq!(told.is_some(), all_missed > 0, "{told:?}");
        assert!(told.is_none_or(|text| text.contains(&format!(" {all_missed} of "))), "{told:?}");
        for (id, (name, _)) in &self.0 {
            assert_eq!(&recorded.programs[id].name, name);
        }
        self.0.keys().copied().filter(|id| recorded.programs[id].code.is_empty()).collect()
    }
}

/// How many programs, and for how many microseconds each. Emulation slows loads and samples alike.
fn brief() -> [&'static str; 2] {
    if guest().is_some() { ["20", "6000"] } else { ["500", "100"] }
}

fn record_brief(scratch: &Scratch, flags: &[&str]) -> Command {
    let mut command = scratch.perfbee(&record_flags());
    command.args(flags).arg("--").arg(workload("bpf_brief")).args(brief());
    command
}

/// Returns the programs that were missed.
fn no_sample_is_misplaced(mode: &str) -> BTreeSet<u32> {
    let scratch = Scratch::new();
    let ran = succeed(&mut record_brief(&scratch, &["--bpf-capture", mode]));
    let (lives, recorded) = (Lives::parse(&ran.stdout), Recorded::read(&scratch));
    assert_eq!(lives.0.len().to_string(), brief()[0]);
    let missed = lives.missed(&recorded);
    assert!(lives.check(&hits(&scratch)).is_subset(&missed));
    assert!(missed.is_empty() || recorded.notice("bpf-missed").is_some(), "{}", ran.stderr);
    let addresses = lives.0.keys().map(|id| recorded.programs[id].functions[0].address);
    let places: BTreeSet<u64> = addresses.collect();
    // The kernel frees code after a grace period, which a guest's few programs may not outlast.
    assert!(guest().is_some() || places.len() < lives.0.len(), "no address was reused");
    missed
}

#[test]
fn auto_misplaces_no_sample() {
    host_only!();
    no_sample_is_misplaced("auto");
}

/// How many programs the recorder has attached to the end of every system call.
fn hooks_on_system_calls(recorder: &Recorder) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fdinfo", recorder.command.process.pid()));
    let infos =
        files.unwrap().flatten().filter_map(|file| std::fs::read_to_string(file.path()).ok());
    let is_hook = |info: &String| {
        let id = info.lines().find_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok());
        let program =
            id.filter(|_| info.contains("link_id:")).map(capture::sys::programs::Program::by_id);
        program.is_some_and(|it| it.unwrap().describe().unwrap().name == "perfbee_on_call")
    };
    infos.filter(is_hook).count()
}

#[test]
fn auto_turns_to_the_copy_in_the_kernel_once_the_target_loads() {
    let scratch = Scratch::new();
    // A stopped recorder's buffer holds some 800 programs, and gets those of other tests too.
    let (count, [_, life]) = ("20", brief());
    let script =
        format!("while read count; do {} $count {life}; echo end; done", workload("bpf_brief"));
    let mut recorder = Recorder::start(&scratch, &["--", "sh", "-c", &script]);
    // Loads by others are no reason.
    let stranger = Lives::parse(&Talker::workload("bpf_brief", &["1", "1"]).finish());
    Recorded::wait(&scratch, "another's load is seen", |recorded| {
        stranger.0.keys().all(|id| recorded.programs.contains_key(id))
    });
    assert_eq!(hooks_on_system_calls(&recorder), 0);

    recorder.command.say("1");
    recorder.command.hear("end");
    if capture::sys::load::fentry_allowed().is_err() {
        wait_until("the hook is attached", || hooks_on_system_calls(&recorder) == 1);
    }
    // Only the kernel can catch these.
    recorder.command.process.signal(rustix::process::Signal::STOP);
    recorder.command.say(count);
    let lines: Vec<_> = (0..count.parse().unwrap())
        .map(|_| format!("one_line_{}\n", recorder.command.hear("one_line_")))
        .collect();
    recorder.command.process.signal(rustix::process::Signal::CONT);
    recorder.stop();
    assert_eq!(Lives::parse(&lines.concat()).missed(&Recorded::read(&scratch)), BTreeSet::new());
}

#[test]
fn user_misplaces_no_sample() {
    host_only!();
    no_sample_is_misplaced("user");
}

#[test]
fn exact_has_every_source() {
    assert_eq!(no_sample_is_misplaced("exact"), BTreeSet::new());
}

#[test]
fn exact_has_every_source_through_a_pipe() {
    host_only!();
    let scratch = Scratch::new();
    let mut record = record_brief(&scratch, &["--bpf-capture", "exact", "-o", "-"]);
    let mut recorder = record.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let pipe = recorder.stdout.take().unwrap();
    let recorder = std::thread::spawn(|| Ran::from(recorder.wait_with_output().unwrap()));
    let script = succeed(scratch.perfbee(&["script", "--json", "-i", "-"]).stdin(pipe));
    let recorder = recorder.join().unwrap();
    assert_eq!(recorder.code, Some(0), "{recorder:?}");
    assert_eq!(Lives::parse(&recorder.stderr).check(&hits_in(&script.stdout)), BTreeSet::new());
}

fn on_cpu_zero(name: &str, args: &[&str]) -> Talker {
    Talker::start(Command::new("taskset").args(["1", &workload(name)]).args(args))
}

#[test]
fn a_recorder_that_cannot_react_has_what_the_kernel_copied_and_counts_the_rest() {
    guest_only!();
    let has_fentry = capture::sys::load::fentry_allowed().is_ok();
    assert_eq!(has_fentry, guest().as_deref() != Some("arm64"));
    for (mode, copies) in [("user", false), ("auto", has_fentry)] {
        let scratch = Scratch::new();
        let recorder = Recorder::start(&scratch, &["--bpf-capture", mode, "-C", "0"]);
        let lives =
            Lives::parse(&recorder.while_stopped(|| on_cpu_zero("bpf_brief", &brief()).finish()));
        let told = recorder.stop();

        let (missed, bare) =
            (lives.missed(&Recorded::read(&scratch)), lives.check(&hits(&scratch)));
        assert_eq!(missed.len(), if copies { 0 } else { lives.0.len() }, "{mode}: {told}");
        assert_eq!(bare.is_empty(), copies, "{told}");
        let report = scratch.ok(&["report", "--json", "--sort", "srcline"]);
        let notices = report.json()["notices"].to_string();
        let said = [
            notices.contains("bpf-missed"),
            notices.contains("bpf-source-missing"),
            report.stderr.contains("--bpf-capture exact"),
        ];
        assert_eq!(said, [!copies; 3], "{notices}");
    }
}

#[test]
fn an_overflow_of_the_kernels_buffer_is_counted() {
    guest_only!();
    let scratch = Scratch::new();
    let recorder = Recorder::start(&scratch, &["--bpf-capture", "exact", "--", "sleep", "600"]);
    // Two of these fit its 8 MiB.
    let ids = recorder.while_stopped(|| {
        [(); 3].map(|()| {
            let mut loader = Talker::workload("bpf_run", &["-b", "3000000", "one_line", "0"]);
            (loader.id("id"), loader.finish()).0
        })
    });
    let told = recorder.stop();
    let recorded = Recorded::read(&scratch);
    assert_eq!(ids.map(|id| recorded.programs[&id].code.is_empty()), [false, false, true]);
    assert_eq!(recorded.totals().overflows, 1);
    assert!(
        recorded.notice("bpf-missed").unwrap().warning && told.contains("overflowed"),
        "{told}"
    );
}

#[test]
fn lost_load_records_misplace_no_sample() {
    guest_only!();
    let scratch = Scratch::new();
    chown(scratch.dir(), Some(1000), None).unwrap();
    // With CAP_SYS_ADMIN and CAP_SYSLOG but a limit on locked memory, a ring holds 110 lives.
    let mut command = scratch.command(workload("confine"));
    command.args(["-u", "1000", "-c", "21", "-c", "34"]).arg(perfbee_path()).args(record_flags());
    let recorder =
        Recorder::start_with(&scratch, command.args(["--bpf-capture", "user", "-C", "0"]));
    let (mut lives, mut survivor, id) = recorder.while_stopped(|| {
        let lives = Lives::parse(&on_cpu_zero("bpf_brief", &["130", "2500"]).finish());
        let mut survivor = on_cpu_zero("bpf_run", &["-l", "-e", "three_lines", "200"]);
        let id = survivor.id("id");
        (lives, survivor, id)
    });
    Recorded::wait(&scratch, "the loss is noticed", |recorded| {
        recorded.notice("bpf-records-lost").is_some_and(|notice| notice.warning)
    });
    survivor.run();
    recorder.stop();

    let (recorded, hits) = (Recorded::read(&scratch), hits(&scratch));
    lives.0.retain(|id, _| recorded.programs.contains_key(id));
    assert!(lives.0.len() < 130);
    lives.check(&hits);
    assert_hot_line(&hits, id, "BURN(");
}

/// A hook is skipped on a CPU where a run of it has been preempted.
#[test]
fn variant_preempt_counts_what_it_misses() {
    guest_only!();
    for mode in ["auto", "exact"] {
        let scratch = Scratch::new();
        let recorder = Recorder::start(&scratch, &["--bpf-capture", mode, "-C", "0"]);
        let load = || {
            let loaders = [(); 4].map(|()| on_cpu_zero("bpf_brief", &["25", "6000"]));
            Lives::parse(&loaders.map(Talker::finish).concat())
        };
        // A fetch by id would make up for what fentry misses.
        let lives = if mode == "auto" { recorder.while_stopped(load) } else { load() };
        recorder.stop();
        let missed = lives.missed(&Recorded::read(&scratch));
        assert!(lives.check(&hits(&scratch)).is_subset(&missed));
        assert!(mode == "auto" || missed.is_empty(), "{missed:?}");
    }
}
