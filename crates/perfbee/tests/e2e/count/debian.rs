//! Programs that others wrote, under their own loaders.

use super::*;
use crate::support::{perfbee_path, succeed};

/// Runs a script with devices and mounts of its own. `count` is `perfbee record --bpf-count`.
fn in_private_namespaces(scratch: &Scratch, script: &str) -> Ran {
    let script = format!(
        "count() {{ \"$0\" record --bpf-count \"$@\"; }}
        mount -t bpf bpf /sys/fs/bpf
        mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing
        {script}"
    );
    let mut shell = scratch.command("unshare");
    succeed(shell.args(["--net", "--mount", "sh", "-ec", &script]).arg(perfbee_path()))
}

#[test]
fn xdp_filter_is_counted_and_stays_so_until_it_is_unloaded() {
    host_only!();
    let scratch = Scratch::new();
    let script = "export LIBXDP_SKIP_DISPATCHER=1
        ip link add outside type veth peer name inside
        for device in outside inside; do
            echo 1 >/proc/sys/net/ipv6/conf/$device/disable_ipv6 || :
            ip link set $device up
        done
        ip address add 192.0.2.1/24 dev outside
        ip neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev outside
        count -- sh -c 'xdp-filter load --mode skb inside
            for port in 1 2 3; do bash -c \"echo >/dev/udp/192.0.2.2/$port\"; done'
        xdp-filter unload inside";
    in_private_namespaces(&scratch, script);
    assert_eq!(runs(&scratch, "xdpfilt_alw_all"), 3);
    let (_, notices) = rows(&scratch, "prog", &[]);
    assert!(
        with(&notices, "code", "bpf-still-counted")["text"].to_string().contains("xdpfilt_alw_all")
    );

    let object = format!("/usr/lib/{}-linux-gnu/bpf/xdpfilt_alw_all.o", std::env::consts::ARCH);
    let listed = lines(&annotations(&scratch, &["xdpfilt_alw_all", "--bpf-object", &object]).0);
    let of = |function: &str| {
        let own = listed.iter().filter(|line| line["inlined"] == function);
        own.filter_map(|line| line["hits"].as_u64()).max()
    };
    assert_eq!([of("parse_udphdr"), of("parse_tcphdr")], [Some(3), Some(0)]);
}

#[test]
fn every_filter_of_xdp_tools_loads_with_counters() {
    host_only!();
    let scratch = Scratch::new();
    let script = "export LIBXDP_SKIP_DISPATCHER=1
        count -- sh -ec 'for object in /usr/lib/*/bpf/xdpfilt_*.o /usr/lib/*/bpf/xsk_def_xdp_prog.o; do
            xdp-loader load --mode skb lo $object; xdp-loader unload --all lo
        done'";
    let said = in_private_namespaces(&scratch, script).stderr;
    assert!(said.contains(" of 11 BPF programs") && !said.contains("warning"), "{said}");
}

#[test]
fn ten_libbpf_tools_load_with_counters() {
    host_only!();
    let scratch = Scratch::new();
    let script = "for tool in runqlat runqslower cpudist softirqs hardirqs execsnoop exitsnoop \
                              opensnoop sigsnoop syscount; do
            count -o $tool.data -- sh -c 'stdbuf -oL $0 >$0.out & tool=$!
                until [ -s $0.out ] || ! kill -0 $tool; do sleep 0.05; done
                kill -KILL $tool; wait' $tool &
        done; wait";
    let said = in_private_namespaces(&scratch, script).stderr;
    let counted = said.lines().filter(|it| it.contains("wrote ") && !it.contains(" of 0 "));
    assert!(counted.count() == 10 && !said.contains("warning: cannot count"), "{said}");
    let (programs, _) = rows(&scratch, "prog", &["-i", "runqlat.data"]);
    assert!(programs.iter().any(|it| it["prog"].to_string().contains("switch")), "{programs:?}");
}
