//! `-p` takes the descendants that a process already has, each once.

use super::shell::{Counts, FAULTS, Job, Shell, counts};

const ALL: [&str; 6] = ["server", "child", "grandchild", "of-thread", "contained", "headless"];

/// Returns the server, its id, and that of its worker "child".
fn server(shell: &Shell, args: &str) -> (Job, String, String) {
    let mut server = shell.start(&format!("prefork {args}"));
    let (child, pid) = (server.expect("ready"), server.process.pid());
    (server, pid, child)
}

/// Returns how many processes worked.
fn work(server: &mut Job) -> u64 {
    server.proceed();
    server.expect("done").parse().unwrap()
}

fn each(names: &[&str], pages: u64) -> Counts {
    names.iter().map(|&name| (name.to_owned(), pages)).collect()
}

/// A `stat` of the workers' renames, which has begun to count.
fn start_counting(shell: &Shell, flags: &str) -> Job {
    let command = "sh -c 'echo counting; exec cat'";
    let mut stat =
        shell.start(&format!("perfbee stat -x, -e task:task_rename {flags} -- {command}"));
    stat.expect("counting");
    stat
}

#[track_caller]
fn count(mut stat: Job) -> u64 {
    drop(stat.process.0.stdin.take());
    stat.succeeds();
    let output = stat.errors();
    assert_eq!(output.lines().count(), 1, "{output}");
    output.split(',').next().unwrap().parse().unwrap()
}

#[test]
fn a_preforking_server_is_sampled_and_counted_with_its_workers() {
    let shell = Shell::new();
    for (flags, expected) in [
        ("-p SERVER", &ALL[..]),
        ("-p CHILD,SERVER", &ALL),
        ("-p CHILD", &["child", "grandchild"]),
        ("--no-inherit -p CHILD,SERVER", &["server", "child"]),
    ] {
        let (mut server, pid, child) = server(&shell, "50");
        let flags = flags.replace("SERVER", &pid).replace("CHILD", &child);
        let file = format!("{pid}.data");
        let mut recorder = shell.start_recording(&file, &format!("{FAULTS} {flags}"));
        let stats =
            ["", "--bpf-counters"].map(|how| start_counting(&shell, &format!("{how} {flags}")));
        work(&mut server);
        assert_eq!(stats.map(count), [expected.len() as u64; 2], "{flags}");
        recorder.interrupt();
        assert_eq!(shell.touches(&file), each(expected, 50), "{flags}");
    }
}

#[test]
fn the_waits_of_the_workers_are_recorded() {
    let shell = Shell::new();
    let (_server, pid, _) = server(&shell, "1");
    for (flag, processes) in [("", ALL.len()), ("--no-inherit", 1)] {
        shell.ok(&format!(
            "perfbee record --off-cpu --bpf-capture user {flag} -p {pid} -- sleep 0.1"
        ));
        assert_eq!(waiting_processes(&shell).len(), processes, "{flag}");
    }
}

fn waiting_processes(shell: &Shell) -> std::collections::BTreeSet<u64> {
    let report = shell.ok("perfbee report --json").json();
    let threads = report["events"][0]["threads"].as_array().unwrap().iter();
    threads.map(|thread| thread["pid"].as_u64().unwrap()).collect()
}

#[test]
fn workers_that_start_during_the_attach_are_sampled_once() {
    let shell = Shell::new();
    let (mut server, pid, _) = server(&shell, "-s 3");
    let mut recorder = shell.start_recording("perf.data", &format!("{FAULTS} -m 8M -p {pid}"));
    let storm = work(&mut server) - ALL.len() as u64;
    recorder.interrupt();
    let mut expected = each(&ALL, 3);
    expected.extend(counts(&[("storm", 3 * storm)]));
    assert_eq!(shell.touches("perf.data"), expected, "{}", recorder.errors());
}

#[test]
fn workers_that_start_during_the_attach_are_counted_once() {
    let shell = Shell::new();
    for how in ["", "--bpf-counters"] {
        let (mut server, pid, _) = server(&shell, "-s 1");
        let stat = start_counting(&shell, &format!("{how} -p {pid}"));
        let workers = work(&mut server);
        assert_eq!(count(stat), workers, "{how}");
    }
}

#[test]
fn perfbee_and_its_command_are_no_part_of_the_shell_that_runs_them() {
    let shell = Shell::new();
    let busy = "-- touch_pages own 100";
    let ran = shell.ok(&format!("perfbee record --off-cpu -p $$ {busy}; echo $$"));
    let shells: u64 = ran.stdout.trim().parse().unwrap();
    assert_eq!(waiting_processes(&shell), [shells].into());
    assert!(shell.samples("perf.data").iter().all(|sample| sample["pid"] == shells));
    for how in ["", "--bpf-counters"] {
        let ran = shell.ok(&format!("perfbee stat -x, -e task:task_rename {how} -p $$ {busy}; :"));
        assert!(ran.stderr.starts_with("0,") || ran.stderr.starts_with("<not counted>"), "{ran:?}");
    }
}

#[test]
fn top_shows_the_workers() {
    let shell = Shell::new();
    // The shell only waits, while its child spins until it is an orphan.
    let mut parent = shell.start("sh -c '(echo ready; while kill -0 $$; do :; done) & wait'");
    parent.expect("ready");
    let top = format!(
        "perfbee top --stdio --tabs functions -e cpu-clock -F 499 -d 0.5 -p {}",
        parent.process.pid()
    );
    let has_rows = |flags: &str| shell.ok(&format!("{top} {flags}")).stdout.contains('%');
    crate::support::wait_until("the child has samples", || has_rows("--snapshots 2"));
    assert!(!has_rows("--snapshots 2 --no-inherit"));
}

#[test]
fn too_many_descendants_for_the_limit_on_files_are_refused_with_the_way_out() {
    host_only!();
    let shell = Shell::new();
    let mut parent =
        shell.start("sh -c 'exec 3<&0; for i in $(seq 80); do cat <&3 & done; echo ready; wait'");
    parent.expect("ready");
    let limited = "prlimit --nofile=64 setpriv --bounding-set -sys_resource perfbee";
    for command in ["record --bpf-capture user", "stat -e faults"] {
        let line = format!("{limited} {command} -p {} -- true", parent.process.pid());
        shell.refuses(&line, "run `ulimit -n");
        shell.ok(&line.replace(" -p ", " --no-inherit -p "));
    }
}

#[test]
fn a_descendant_of_another_user_is_left_out_with_a_warning() {
    host_only!();
    let shell = Shell::new();
    // The child stays root's.
    let mut parent = shell.start(
        "sh -c 'exec 3<&0; cat <&3 & exec confine -u 1000 /bin/sh -c \"echo ready; read line\"'",
    );
    parent.expect("ready");
    shell.ok("chmod 777 .; cp $PERFBEE ./own");
    for command in ["record -N -e page-faults:u", "stat -e page-faults:u"] {
        let ran = shell
            .ok(&format!("confine -u 1000 ./own {command} -p {} -- true", parent.process.pid()));
        assert!(ran.stderr.contains("1 of the target's descendants"), "{ran:?}");
    }
}
