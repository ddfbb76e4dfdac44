//! A program sees its packets as it would on a device.

use serde_json::json;

use super::*;

const VIEWS: &str = "packet_views.bpf.o";

#[track_caller]
fn view(scratch: &Scratch, program: &str, flags: &[&str]) -> Value {
    scratch.ok(&arguments(&workload(VIEWS), &[&["--prog", program], flags].concat())).json()
}

#[test]
fn a_runt_is_run_or_counted_and_ends_nothing() {
    let ipv6 = [&udp(1)[..12], &[0x86, 0xdd], &[0x60; 8]].concat();
    let scratch = with_frames([udp(1)[..14].to_vec(), udp(1), udp(1)[..20].to_vec(), ipv6, udp(2)]);
    for (program, good, bad) in [
        ("only_udp", "TC_ACT_OK", "TC_ACT_SHOT"),
        ("absolute", "ACCEPT", "DROP"),
        ("both_ways", "ACCEPT", "DROP"),
    ] {
        let result = view(&scratch, program, &[]);
        // Older kernels run them.
        let runts = [&result["packets"]["too_short"], &result["verdicts"][bad]];
        assert_eq!(runts.iter().filter_map(|it| it.as_u64()).sum::<u64>(), 3, "{result}");
        assert_eq!(result["verdicts"][good], 2, "{result}");
    }
}

#[test]
fn a_socket_filter_finds_its_headers_in_every_way() {
    let scratch = with_frames([1, 2].map(udp));
    for (program, flags, header) in [
        ("both_ways", &[][..], "ethernet"),
        ("from_link", &["--socket", "ethernet"], "ethernet"),
        ("from_network", &["--socket", "ethernet"], "ethernet"),
        ("from_network", &["--socket", "ip"], "ip"),
    ] {
        let result = view(&scratch, program, flags);
        assert_eq!(result["verdicts"], json!({"ACCEPT": 2}), "{program} {flags:?}");
        assert_eq!(result["socket"], header);
    }
    let result = view(&scratch, "absolute,from_network", &[&workload(VIEWS)]);
    assert_eq!(result["old"]["verdicts"], json!({"ACCEPT": 2}));
    assert_eq!(result["different_packets"], 0);
}

#[test]
fn tc_sees_unicast_as_its_own_and_no_vlan_tag() {
    let tagged = [&udp(1)[..12], &[0x81, 0, 0, 5], &udp(1)[12..]].concat();
    let broadcast = [&[0xff; 6], &udp(1)[6..]].concat();
    let scratch = with_frames([udp(1), tagged, broadcast]);
    let plain = view(&scratch, "only_udp", &[]);
    assert_eq!((&plain["verdicts"], warnings(&plain)), (&json!({"TC_ACT_OK": 3}), vec![]));
    let ours = view(&scratch, "only_ours", &[]);
    assert_eq!(ours["verdicts"], json!({"TC_ACT_OK": 2, "TC_ACT_SHOT": 1}));
    assert_eq!(warnings(&view(&scratch, "only_tagged", &[])), ["bench-unlike-live"]);
}

#[test]
fn a_program_that_takes_fragments_gets_jumbo_frames() {
    host_only!();
    let scratch = with_frames([udp(1), [udp(1), vec![0; 8900]].concat()]);
    let result = view(&scratch, "drop_jumbo", &[]);
    assert_eq!(result["verdicts"], json!({"XDP_PASS": 1, "XDP_DROP": 1}));
}

#[test]
fn redirects_are_not_called_the_same() {
    let (scratch, object) = (with_frames([udp(1)]), workload(VIEWS));
    let flags = ["--pcap", "in.pcap", "--count", "--prog", "to_one,to_another"];
    let text = scratch.ok(&[&["bench", &object, &object][..], &flags].concat()).stdout;
    assert!(text.contains("targets are not compared") && !text.contains("and output"), "{text}");
}
