//! `/debug/pprof`.

use std::process::Stdio;

use super::Workload;
use super::pprof::Profile;
use super::server::Server;
use crate::support::{Running, Scratch, run, wait_until, workload};

/// `service` slept through all of the profile, so it never entered or left that wait.
#[track_caller]
pub fn has_the_whole_sleep(wall: &Profile) {
    let asleep = wall.seconds_in(&["pipe_read", "wait_for_order"]);
    assert!((0.75..1.25).contains(&(asleep / wall.seconds)), "{asleep} s of {wall:#?}");
}

#[test]
fn overlapping_requests_share_a_capture_and_each_get_their_own_time() {
    let scratch = Scratch::new();
    let (service, program) = (Workload::service(&scratch), Workload::busy_program(&scratch));
    let pids = format!("{},{}", service.pid(), program.pid());
    let server =
        Server::start(&scratch, &["--metrics", "none", "--linger", "0", "-F", "499", "-p", &pids]);
    let longest = server.ask("/debug/pprof/wall?seconds=300");
    // Its answer comes after the longest has begun, whose sleep must not reach the later ones.
    server.wait_for("perfbee_profiles_in_progress", 1.0);
    server.profile("profile", 1);

    let asked = ["profile?seconds=2", "wall?seconds=2", "wall?detail=full&seconds=2"];
    let [cpu, wall, full] =
        asked.map(|it| server.ask(&format!("/debug/pprof/{it}"))).map(Profile::read);
    let has = |profile: &Profile| ["comm", "pid", "tid"].map(|it| profile.labels.contains(it));
    assert_eq!(
        [&cpu, &wall, &full].map(has),
        [[true, false, false], [true, false, false], [true; 3]]
    );
    has_the_whole_sleep(&full);
    assert!(cpu.seconds >= 2.0 && wall.seconds >= 2.0);
    let (all, in_bpf) =
        (cpu.seconds_in(&[]), cpu.seconds_in(&["three_lines.bpf.c:", "bpf_prog_test_run"]));
    assert!(in_bpf > 0.0 && in_bpf > all / 2.0 && all < 1.1 * cpu.seconds, "{cpu:#?}");
    assert_eq!(cpu.seconds_in(&["wait_for_order"]), 0.0);
    has_the_whole_sleep(&wall);
    assert!(wall.seconds_in(&["three_lines.bpf.c:"]) > 0.0, "{wall:#?}");
    assert_eq!(server.metrics().value("perfbee_captures_started_total"), 1.0);

    drop(longest);
    server.wait_for("perfbee_captures_running", 0.0);
    server.wait_for("perfbee_profiles_in_progress", 0.0);
    let descriptors = format!("/proc/{}/fd", server.process.pid());
    wait_until("nothing stays attached", || {
        let open = std::fs::read_dir(&descriptors).unwrap().flatten();
        let kinds = open.filter_map(|fd| std::fs::read_link(fd.path()).ok());
        let mut kinds =
            kinds.filter_map(|kind| Some(kind.to_str()?.strip_prefix("anon_inode:")?.to_owned()));
        !kinds.any(|kind| kind.contains("bpf") || kind.contains("perf_event"))
    });
}

#[test]
fn go_tool_pprof_fetches_profiles_of_a_process_and_its_children() {
    host_only!();
    let scratch = Scratch::new();
    let busy = workload("bpf_run");
    let mut shell = scratch.command("sh");
    // The child ends with the shell's standard input, which the test holds.
    let script = format!("{busy} three_lines 60000 >id & read -r _; kill $!");
    let mut shell = Running::start(shell.args(["-c", &script]).stdin(Stdio::piped()));
    wait_until("it is loaded", || {
        std::fs::metadata(scratch.path("id")).is_ok_and(|id| id.len() > 0)
    });
    let service = Workload::service(&scratch);
    let pids = format!("{},{}", shell.pid(), service.pid());
    let server =
        Server::start(&scratch, &["--metrics", "none", "--inline", "-F", "499", "-p", &pids]);
    let pprof = |path: &str| {
        let url = format!("http://{}/debug/pprof/{path}", server.address);
        let mut go = scratch.command("go");
        run(go.args(["tool", "pprof", "-top", "-lines", "-nodefraction=0", &url]))
    };
    let (cpu, wall, refused) =
        (pprof("profile?seconds=2"), pprof("wall?seconds=1"), pprof("wall?seconds=301"));
    drop(shell.0.stdin.take());
    shell.0.wait().unwrap();

    let hottest = cpu.stdout.lines().skip_while(|line| !line.contains("flat%")).nth(1);
    assert!(
        cpu.stdout.contains("Type: cpu") && hottest.unwrap().contains("three_lines.bpf.c:"),
        "{cpu:#?}"
    );
    assert!(wall.stdout.contains("Type: wall") && wall.stdout.contains("/service.c:"), "{wall:#?}");
    assert!(refused.stderr.contains("from 1 to 300"), "{refused:#?}");
}

#[test]
fn stacks_are_whole_without_frame_pointers() {
    let scratch = Scratch::new();
    let program = Workload::start(&scratch, "stack_shapes", &["600000", "large"]);
    let server = Server::start(&scratch, &["--metrics", "none", "-p", &program.pid()]);
    let profile = server.profile("profile", 1);
    let whole = profile.seconds_in(&["burn", "work", "large", "main", "_start"]);
    assert!(whole > 0.0 && whole == profile.seconds_in(&["burn"]), "{profile:#?}");
}
