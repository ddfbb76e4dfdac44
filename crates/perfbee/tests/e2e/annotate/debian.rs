//! Programs that others wrote: Debian's xdp-tools, libbpf-tools and bpftrace.

use std::process::Command;

use serde_json::json;

use super::*;
use crate::bpf::process::Talker;
use crate::support::{perfbee_path, succeed};

/// Runs a script with devices and mounts of its own. `record` is perfbee's, with stacks.
fn in_private_namespaces(scratch: &Scratch, script: &str) {
    let script = format!("record() {{ \"$0\" {} -g \"$@\"; }}\n{script}", record_flags().join(" "));
    let mut shell = scratch.command("unshare");
    shell.args(["--net", "--mount", "sh", "-ec", &script]).arg(perfbee_path());
    succeed(shell.env("LIBXDP_SKIP_DISPATCHER", "1").env("SEND", workload("send_frames")));
}

#[test]
fn xdp_filter_has_its_maps_devices_and_inlined_functions() {
    host_only!();
    let scratch = Scratch::new();
    let script = r#"mount -t bpf bpf /sys/fs/bpf
        for device in busy quiet; do
            ip link add to-$device type veth peer name $device
            ip link set to-$device up; ip link set $device up
            xdp-filter load --mode skb $device
        done
        record -- sh -c '$SEND to-busy 1500; $SEND to-quiet 500'"#;
    in_private_namespaces(&scratch, script);

    let (programs, _) = rows(&scratch, "prog", &[]);
    let filter = with(&programs, "prog", "xdpfilt_alw_all");
    assert!(filter["type"] == "xdp" && filter["copies"].as_u64() >= Some(2), "{filter}");
    let (devices, _) = rows(&scratch, "attach", &[]);
    let [busy, quiet] = ["xdp:busy", "xdp:quiet"].map(|it| samples([with(&devices, "attach", it)]));
    assert_eq!(busy + quiet, samples([filter]));
    assert_share("the busy device", (busy, busy + quiet), 75.0, 12.0);

    // The frames are UDP over IPv4, so they meet three of its four filters.
    let (maps, _) = rows(&scratch, "map", &[]);
    for name in ["filter_ethernet", "filter_ipv4"] {
        let row = with(&maps, "map", name);
        assert!(row["map_type"] == "percpu_hash" && row["map_operation"] == "lookup", "{row}");
    }
    assert!(
        maps.iter().all(|row| row["map"] != "filter_ipv6" && row["map"] != "[unknown]"),
        "{maps:?}"
    );

    let object = format!("/usr/lib/{}-linux-gnu/bpf/xdpfilt_alw_all.o", std::env::consts::ARCH);
    let lines = lines(&annotations(&scratch, &["xdpfilt_alw_all", "--bpf-object", &object]).0);
    let in_map = lines.iter().filter(|line| line["maps"][0]["name"] == "filter_ethernet");
    let in_map: Vec<_> = in_map.cloned().collect();
    assert!(in_map.iter().all(|line| line["inlined"] == "lookup_verdict_ethernet"), "{in_map:?}");
    let called: u64 = in_map.iter().map(|line| line["called_samples"].as_u64().unwrap()).sum();
    // The map's row also has the program's own samples, at the call and in an inlined lookup.
    let (by_function, _) = rows(&scratch, "map,symbol", &[]);
    let in_helpers = by_function.iter().filter(|row| {
        row["map"] == "filter_ethernet" && !row["symbol"].to_string().contains("bpf_prog_")
    });
    assert_eq!(called, samples(in_helpers));
    let made_up = with(&lines, "line", 0)["source"].to_string();
    assert!(made_up.contains("compiler-generated, near line "), "{made_up}");
}

#[test]
fn runqlat_is_not_sampled_and_the_kernel_has_its_time() {
    host_only!();
    let scratch = Scratch::new();
    // Two threads on one CPU, so that each message is a context switch.
    let cpu = rustix::thread::sched_getcpu();
    let script = format!("read go; exec taskset -c {cpu} perf bench sched pipe -T -l 60000");
    let mut switcher = Talker::start(Command::new("sh").args(["-c", &script]));
    let pid = switcher.process.pid();
    let mut runqlat = Talker::start(Command::new("stdbuf").args(["-oL", "runqlat", "-p", &pid]));
    runqlat.hear("Tracing");
    let without_stats = Scratch::new();
    let recorders = [
        Recorder::start(&scratch, &["-g", "--bpf-stats", "-p", &pid]),
        Recorder::start(&without_stats, &["-g", "-p", &pid]),
    ];
    switcher.say("");
    switcher.finish();
    recorders.into_iter().for_each(|recorder| drop(recorder.stop()));

    let of_runqlat = |rows: &[Value]| {
        let loader = runqlat.process.0.id();
        let own: Vec<_> = rows.iter().filter(|row| row["loader_pid"] == loader).cloned().collect();
        let row = own.iter().find(|row| row["attach"].to_string().contains(":sched_switch"));
        row.unwrap_or_else(|| panic!("{rows:?}")).clone()
    };
    let (programs, notices) = rows(&without_stats, "prog-id,attach,loader", &[]);
    let row = of_runqlat(&programs);
    assert!(row["percent"].is_null() && row["kernel"].is_null(), "{row}");
    assert_eq!(row["not_sampled"], "interrupts-off");
    assert!(
        with(&notices, "code", "bpf-interrupts-off")["text"].to_string().contains("--bpf-stats")
    );
    let text = without_stats.ok(&["report", "--sort", "prog", "--percent-limit", "5"]).stdout;
    let name = format!(" {} ", row["prog"].as_str().unwrap());
    let line = text.lines().find(|line| line.contains(&name)).expect(&text);
    assert!(line.contains("not sampled") && !line.contains('%'), "{line}");

    let (programs, notices) = rows(&scratch, "prog-id,attach,loader", &[]);
    let kernel = &of_runqlat(&programs)["kernel"];
    assert!(kernel["runs"].as_u64() >= Some(60_000), "{kernel}");
    assert_eq!(
        (&kernel["sampled_ns"], &kernel["disagrees"]),
        (&json!(0), &json!(true)),
        "{kernel}"
    );
    assert_eq!(with(&notices, "code", "bpf-stats-disagree")["warning"], true);
}

#[test]
fn the_dispatch_for_another_tools_tracepoint_is_not_the_programs() {
    host_only!();
    let scratch = Scratch::new();
    let script = r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing
        record -- "$0" stat -e syscalls:sys_enter_write -o /dev/null -- \
            bpftrace -c '/bin/dd if=/dev/zero of=/dev/null bs=1 count=1000000' \
            -e 'tracepoint:syscalls:sys_enter_read /pid == cpid/ { @reads[comm] = count(); }'"#;
    in_private_namespaces(&scratch, script);

    let (mut rows, notices) = rows(&scratch, "prog,symbol", &["--no-children", "-g", "none"]);
    with(&notices, "code", "bpf-dispatch-shared");
    with(&rows, "prog", "[dispatch] tracepoint:sys_enter_read");
    rows.retain(|row| row["symbol"] == "perf_tp_event" || row["symbol"] == "perf_syscall_enter");
    assert!(!rows.is_empty() && rows.iter().all(|row| row["prog"].is_null()), "{rows:?}");
}

#[test]
fn a_bpftrace_probe_has_its_place_maps_and_runs() {
    host_only!();
    let scratch = Scratch::new();
    let script = r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing
        record --bpf-stats -- bpftrace -c '/bin/dd if=/dev/zero of=/dev/null bs=1 count=200000' \
            -e 'tracepoint:syscalls:sys_enter_read /pid == cpid/ { @reads[comm] = count(); }'"#;
    in_private_namespaces(&scratch, script);

    let (programs, _) = rows(&scratch, "prog-id,attach,loader", &[]);
    let dispatch = with(&programs, "prog", "[dispatch] tracepoint:sys_enter_read");
    let probe = with(&programs, "prog", "sys_enter_read");
    assert!(list(&dispatch["dispatch"]["ids"]).contains(&probe["prog_id"]), "{dispatch}");
    assert_eq!(probe["attach"], "tracepoint:sys_enter_read");
    assert!(probe["loader"] == "bpftrace" && probe["not_sampled"].is_null(), "{probe}");
    // Runs after the last reading go with the program.
    assert!(probe["kernel"]["runs"].as_u64() > Some(0), "{probe}");
    let (maps, _) = rows(&scratch, "map", &[]);
    assert!(with(&maps, "map", "AT_reads")["map_type"].to_string().contains("hash"));
    let (shown, _) = annotations(&scratch, &[probe["prog"].as_str().unwrap()]);
    with(&all(&lines(&shown), "instructions"), "callee", "bpf_get_current_comm");
}
