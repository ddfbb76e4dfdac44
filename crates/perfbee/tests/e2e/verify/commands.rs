//! Loaders, which must notice nothing.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::Signal;

use super::{verify, whole_programs};
use crate::support::json::{list, with};
use crate::support::{Running, Scratch, run, succeed, workload};

#[test]
fn a_loader_without_libbpf_gets_its_own_results_and_logs() {
    let (scratch, loader) = (Scratch::new(), workload("bpf_by_hand"));
    let script = format!("{loader} good bad table; exit 5");
    let alone = run(scratch.command("sh").args(["-c", &script])).stdout;
    assert!(alone.contains("good returns 42") && alone.contains("R7 !read_ok"), "{alone}");

    let watched = run(&mut scratch.perfbee(&["verify", "--json", "--", "sh", "-c", &script]));
    assert!(watched.code == Some(3) && watched.stderr.starts_with(&alone), "{watched:#?}");
    let programs = list(&watched.json()["programs"]);
    let (good, bad) = (with(&programs, "name", "good"), with(&programs, "name", "bad"));
    assert!(alone.contains(&format!("processed {} insns", good["walked_in_log"])), "{good}");
    assert_eq!((&good["verdict"], &good["comm"]), (&"accepted".into(), &"bpf_by_hand".into()));
    assert_eq!(bad["rejection"]["at"]["instruction"], 1);
    if alone.contains("table returns 9") {
        assert_eq!(with(&programs, "name", "table")["verdict"], "accepted");
    }
    verify(&scratch, &["--", "sh", "-c", &format!("{loader} good; exit 5")], 5);
}

#[test]
fn probes_and_the_retry_for_a_log_are_left_out() {
    let results = verify(&Scratch::new(), &["--", &workload("bpf_run"), "rejected", "0"], 3);
    let names: Vec<_> = list(&results["programs"]).iter().map(|it| it["name"].clone()).collect();
    assert_eq!(names, ["unchecked_access"]);
    assert!(results["probes"].as_u64() > Some(0));
}

#[test]
fn a_loader_is_judged_with_its_own_privileges_and_may_gain_more() {
    let (scratch, loader) = (Scratch::new(), workload("bpf_by_hand"));
    let alone = succeed(scratch.command(&loader).args(["nobody", "good"])).stdout;
    // Without privileges, a kernel takes no loop, or no program at all.
    assert!(alone.contains("descriptor -1"), "{alone}");
    let watched = run(&mut scratch.perfbee(&["verify", "--json", "--", &loader, "nobody", "good"]));
    assert!(watched.stderr.starts_with(&alone), "{watched:#?}");
    assert_ne!(with(&list(&watched.json()["programs"]), "name", "good")["verdict"], "accepted");

    let status = scratch.ok(&["verify", "--", "grep", "NoNewPrivs", "/proc/self/status"]);
    assert_eq!(status.stdout, "NoNewPrivs:\t0\n");
    assert!(status.stderr.contains("loaded no BPF program"), "{status:#?}");
}

#[test]
fn a_command_goes_on_loading_once_perfbee_is_killed() {
    let scratch = Scratch::new();
    let mut command = scratch.perfbee(&["verify", "--", &workload("bpf_by_hand"), "wait", "good"]);
    let mut perfbee = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let (input, mut said) = (perfbee.0.stdin.take(), String::new());
    let mut output = BufReader::new(perfbee.0.stdout.take().unwrap());
    output.read_line(&mut said).unwrap();
    perfbee.signal(Signal::KILL);
    perfbee.0.wait().unwrap();
    drop(input);
    output.read_to_string(&mut said).unwrap();
    assert!(said.starts_with("waiting") && said.ends_with("good returns 42\n"), "{said}");
}

#[test]
fn xdp_filter_and_libbpf_tools_work_as_without_it() {
    host_only!();
    let scratch = Scratch::new();
    // Its device and its pins end with its namespaces.
    let script = "mount -t bpf bpf /sys/fs/bpf && ip link add one type veth peer name two &&
        xdp-filter load -f udp one && xdp-filter port 53 && (xdp-filter status; echo $?)";
    let command = ["unshare", "--net", "--mount", "sh", "-c", script];
    let alone = succeed(scratch.command(command[0]).args(&command[1..]));
    let watched = scratch.ok(&[&["verify", "--json", "--"], &command[..]].concat());
    assert!(alone.stdout.contains("53") && watched.stderr.contains(&alone.stdout), "{watched:#?}");
    with(&whole_programs(&watched.json()), "name", "xdpfilt_alw_udp");
    assert!(list(&watched.json()["programs"]).iter().all(|it| it["name"] != "xdp_pass"));

    let script = "exec runqlat -p $$ 1 1";
    let watched = scratch.ok(&["verify", "--json", "--", "sh", "-c", script]);
    assert!(watched.stderr.contains("Tracing run queue latency"), "{watched:#?}");
    let programs = whole_programs(&watched.json());
    assert!(programs.iter().any(|it| it["name"].as_str().unwrap().contains("sched_switch")));
}

#[test]
fn a_small_program_is_no_probe_and_probes_are_not_nothing() {
    let (scratch, loader) = (Scratch::new(), workload("bpf_by_hand"));
    let results = verify(&scratch, &["--", &loader, "tiny", "probe"], 3);
    let verdicts: Vec<_> =
        list(&results["programs"]).iter().map(|it| it["verdict"].clone()).collect();
    assert_eq!(verdicts, ["rejected", "rejected"]);

    let said = scratch.ok(&["verify", "--", &loader, "probe"]).stderr;
    assert!(said.contains("probes of the kernel (2)") && !said.contains("no BPF"), "{said}");
}

#[test]
fn a_signal_fails_the_gate() {
    for (name, code) in [("TERM", 143), ("INT", 130)] {
        let script = format!("{} good; kill -{name} $PPID; exec sleep 60", workload("bpf_by_hand"));
        let results =
            verify(&Scratch::new(), &["--budget", "50%", "--", "sh", "-c", &script], code);
        assert_eq!(results["programs"][0]["verdict"], "accepted");
        assert!(results["notices"].to_string().contains(&format!("stopped by SIG{name}")));
    }
}
