//! Programs that the kernel runs from its hooks, and the code that it makes to call them.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::process::{Recorder, Talker, record_flags};
use super::recorded::{Recorded, assert_hot_line, hits};
use crate::support::{Scratch, guest, run, succeed, workload};

const WORK: &str = "the work of a hooked program";
/// A stack takes an emulated CPU so long that it can fall behind at the usual rate.
const STACKS_ON_CPU_ZERO: [&str; 5] = ["-g", "-F", "199", "-C", "0"];

/// Runs a shell command when the test ends.
struct Undo(&'static str);

impl Drop for Undo {
    fn drop(&mut self) {
        run(Command::new("sh").args(["-c", self.0]));
    }
}

fn set_up(script: &str, undo: &'static str) -> Undo {
    let undo = Undo(undo);
    succeed(Command::new("sh").args(["-ec", script]));
    undo
}

/// Starts `bpf_hook`, and returns the id of each hook's program.
fn attach<const N: usize>(
    mut command: Command,
    time: &str,
    hooks: [&str; N],
) -> (Talker, [u32; N]) {
    let mut talker = Talker::start(command.arg(time).args(hooks));
    let ids = hooks.map(|hook| talker.id(hook.split('=').next().unwrap()));
    talker.hear("loaded");
    (talker, ids)
}

fn bpf_hook() -> Command {
    Command::new(workload("bpf_hook"))
}

#[test]
fn a_program_under_real_packets_is_charged_as_softirq_time() {
    guest_only!();
    for (hook, attachment) in [("xdp=inlet", "xdp:inlet"), ("tc=inlet", "tc/ingress:inlet")] {
        let script = "ip link add inlet type veth; ip link set inlet up; ip link set veth0 up";
        let _pair = set_up(script, "ip link del inlet");
        let (loader, [id]) = attach(bpf_hook(), "0", [hook]);
        loader.finish();

        let scratch = Scratch::new();
        let recorder = Recorder::start(&scratch, &STACKS_ON_CPU_ZERO);
        let mut send = Command::new("taskset");
        let sender = Talker::start(send.args(["1", &workload("send_frames"), "veth0", "600000"]));
        Recorded::wait(&scratch, "packets flow", |_| {
            let sent = fs::read_to_string("/sys/class/net/veth0/statistics/tx_packets").unwrap();
            sent.trim().parse::<u64>().unwrap() > 100
        });
        recorder.wait_for_more_samples(200);
        recorder.stop();
        drop(sender);

        assert_hot_line(&hits(&scratch), id, WORK);
        assert_eq!(Recorded::read(&scratch).attachments(id), [attachment]);
        let args = ["report", "--json", "--no-children", "-g", "none", "--sort", "symbol,context"];
        let report = scratch.ok(&args).json();
        let rows = report["events"][0]["rows"].as_array().unwrap();
        let share = |context: &str| -> f64 {
            let own = rows.iter().filter(|row| row["symbol"].to_string().contains("_hooked_"));
            let there = own.filter(|row| row["context"] == context);
            there.map(|row| row["percent"].as_f64().unwrap()).sum()
        };
        // A sample in the first instructions has no frame yet, and so not its true callers.
        assert!(share("softirq") > 10.0 * (share("[unknown]") + share("task")), "{rows:#?}");
    }
}

#[test]
fn attachments_are_found_with_and_without_links() {
    guest_only!();
    let _cgroup = set_up("mkdir /sys/fs/cgroup/hooked", "rmdir /sys/fs/cgroup/hooked");
    let (older, later) = (Scratch::new(), Scratch::new());
    let during = Recorder::start(&later, &["--", "sleep", "600"]);
    let mut isolated = Command::new("unshare");
    isolated.args(["-n", &workload("bpf_hook")]);
    let hooks =
        ["xdp=lo", "tc=lo", "cgroup=/sys/fs/cgroup/hooked", "tracepoint", "kprobe", "freplace=lo"];
    let (loader, ids) = attach(isolated, "0", hooks);
    older.ok(&[&record_flags()[..], &["--bpf-capture", "user", "--", "true"]].concat());
    Recorded::wait(&later, "each is seen attached", |recorded| {
        ids.iter().all(|&id| !recorded.attachments(id).is_empty())
    });
    during.stop();

    let namespace = fs::metadata(format!("/proc/{}/ns/net", loader.process.pid())).unwrap();
    let device = format!("lo@netns-{}", std::os::unix::fs::MetadataExt::ino(&namespace));
    let expected = [
        format!("xdp:{device}"),
        format!("tc/ingress:{device}"),
        "cgroup/inet4_connect:/hooked".to_owned(),
        "tracepoint:task_rename".to_owned(),
        "kprobe:vfs_fsync".to_owned(),
        match guest().as_deref() {
            // Its links do not say which function, or of which program.
            Some("5.10") => "freplace".to_owned(),
            _ => format!("freplace:patched_function tc/ingress:{device}"),
        },
    ];
    for recorded in [older, later].iter().map(Recorded::read) {
        assert_eq!(ids.map(|id| recorded.attachments(id).join(" ")), expected);
    }
}

#[test]
fn the_newer_kinds_of_link_are_found() {
    guest_only!();
    if matches!(guest().as_deref(), Some("5.10" | "6.1" | "arm64")) {
        skip!("kernel-lacks-it");
    }
    let scratch = Scratch::new();
    let _pair = set_up("ip link add kit type netkit", "ip link del kit");
    let hooks = ["tcx=lo", "netkit=kit", "netfilter", "lsm", "uprobe", "iter"];
    let (_loader, ids) = attach(bpf_hook(), "0", hooks);
    scratch.ok(&[&record_flags()[..], &["--bpf-capture", "user", "--", "true"]].concat());
    let recorded = Recorded::read(&scratch);
    let expected = [
        "tcx/egress:lo",
        "netkit/peer:kit",
        "netfilter:family 2 hook 1",
        "lsm:bpf_lsm_task_setnice",
        "uprobe:/proc/self/exe",
        "iter:task",
    ];
    assert_eq!(ids.map(|id| recorded.attachments(id).join(" ")), expected);
}

#[test]
fn fentry_and_freplace_have_lines_and_named_trampolines() {
    guest_only!();
    for is_older in [true, false] {
        let scratch = Scratch::new();
        let record = || Recorder::start(&scratch, &STACKS_ON_CPU_ZERO);
        let early = (!is_older).then(record);
        let mut pinned = Command::new("taskset");
        pinned.args(["1", &workload("bpf_hook")]);
        let (mut loader, [fentry, freplace]) = attach(pinned, "600000", ["fentry", "freplace"]);
        let recorder = early.unwrap_or_else(record);
        loader.say("");
        Recorded::wait(&scratch, "both are seen attached", |recorded| {
            [fentry, freplace].iter().all(|&id| !recorded.attachments(id).is_empty())
        });
        recorder.wait_for_more_samples(200);
        recorder.stop();

        let (hits, recorded) = (hits(&scratch), Recorded::read(&scratch));
        let expected = match guest().as_deref() {
            // Its links do not say which function.
            Some("5.10") => ["fentry", "freplace"],
            _ => ["fentry:hooked_patched", "freplace:patched_function"],
        };
        assert_eq!([fentry, freplace].map(|id| recorded.attachments(id).join(" ")), expected);
        assert_hot_line(&hits, fentry, WORK);
        assert_hot_line(&hits, freplace, WORK);
        let callers = hits.iter().filter(|hit| hit.id == Some(fentry) && hit.source.contains(WORK));
        let callers: Vec<_> = callers.map(|hit| &hit.caller).collect();
        let named = callers.iter().filter(|name| name.starts_with("bpf_trampoline_")).count();
        // A sample in the first instructions has no frame yet, and so not its true caller.
        assert!(named * 10 > callers.len() * 9, "{callers:?}");
    }
}

/// The kernel puts them side by side, and says that a trampoline takes a whole page.
#[test]
fn a_new_trampoline_takes_no_samples_from_the_programs_after_it() {
    guest_only!();
    let scratch = Scratch::new();
    let mut fillers = Talker::workload("bpf_run", &["-l", "-f", "16", "one_line", "0"]);
    fillers.hear("loaded");
    let mut target = Talker::workload("bpf_run", &["-l", "one_line", "200"]);
    let id = target.id("id");
    // They leave a hole before the target, for the recorder's own trampoline and for another.
    fillers.finish();
    let recorder = Recorder::start(&scratch, &["-p", &target.process.pid()]);
    let _traced = attach(bpf_hook(), "0", ["fentry"]);
    target.finish();
    recorder.command.finish();
    assert_hot_line(&hits(&scratch), id, "the work of one_line");
}

#[test]
fn a_congestion_control_has_its_lines_and_its_place() {
    guest_only!();
    let scratch = Scratch::new();
    let args = ["--", &workload("bpf_hook"), "400", "congestion"];
    let mut recorder = Recorder::start(&scratch, &args);
    let id = recorder.command.id("congestion");
    Recorded::wait(&scratch, "it is seen attached", |recorded| {
        !recorded.attachments(id).is_empty()
    });
    recorder.command.run();
    recorder.command.finish();
    assert_hot_line(&hits(&scratch), id, WORK);
    assert_eq!(
        Recorded::read(&scratch).attachments(id),
        ["struct_ops:tcp_congestion_ops.pkts_acked"]
    );
}

#[test]
fn a_scheduler_that_sampling_cannot_see_has_statistics() {
    guest_only!();
    if !Path::new("/sys/kernel/sched_ext").exists() {
        skip!("kernel-lacks-it");
    }
    let scratch = Scratch::new();
    let (mut loader, [id]) = attach(bpf_hook(), "100", ["scheduler"]);
    let recorder = Recorder::start(&scratch, &["--bpf-stats", "-p", &loader.process.pid()]);
    loader.run();
    recorder.stop();
    loader.finish();

    let recorded = Recorded::read(&scratch);
    assert_eq!(recorded.attachments(id), ["struct_ops:sched_ext_ops.running"]);
    assert!(!recorded.programs[&id].lines.is_empty());
    assert!(recorded.stats(id).runs > 0 && recorded.stats(id).nanoseconds > 0);
    let notices = &scratch.ok(&["report", "--json"]).json()["notices"];
    assert!(notices.to_string().contains("hooked_scheduler"), "{notices}");
    let report = scratch.ok(&["report", "--json", "--sort", "prog"]).json();
    let mut rows = report["events"][0]["rows"].as_array().unwrap().iter();
    let row = rows.find(|row| row["prog"] == "hooked_scheduler").unwrap();
    assert!(row["not_sampled"] == "interrupts-off" && row["percent"].is_null(), "{row}");
    assert_eq!(row["kernel"]["runs"], recorded.stats(id).runs);
}

#[test]
fn a_load_on_a_cpu_that_has_returned_is_seen() {
    guest_only!();
    let scratch = Scratch::new();
    let mut target = Talker::workload("bpf_run", &["-w", "-l", "one_line", "200"]);
    target.hear("waiting");
    let pid = target.process.pid();
    let recorder = Recorder::start(&scratch, &["--bpf-capture", "user", "-p", &pid]);
    drop(set_up(
        "echo 0 >/sys/devices/system/cpu/cpu2/online",
        "echo 1 >/sys/devices/system/cpu/cpu2/online",
    ));
    succeed(Command::new("taskset").args(["-p", "4", &pid]));
    target.say("");
    let id = target.id("id");
    Recorded::wait(&scratch, "it is saved", |recorded| recorded.programs.contains_key(&id));
    target.finish();
    recorder.command.finish();
    assert_hot_line(&hits(&scratch), id, "the work of one_line");
}

#[test]
fn the_xdp_dispatcher_is_named_although_it_is_older_than_its_program() {
    if !cfg!(target_arch = "x86_64") {
        skip!("kernel-lacks-it");
    }
    let (scratch, demo) = (Scratch::new(), workload("xdp_demo"));
    succeed(Command::new(&demo).arg("1"));
    scratch.ok(&[&record_flags()[..], &["--bpf-capture", "user", "--", &demo, "20"]].concat());

    let listed =
        succeed(Command::new("grep").args(["-F", " bpf_dispatcher_xdp\t", "/proc/kallsyms"]));
    let address = u64::from_str_radix(&listed.stdout[..16], 16).unwrap();
    assert!(Recorded::read(&scratch).symbols.contains(&("bpf_dispatcher_xdp".to_owned(), address)));
}
