//! The forms of a capture, the kinds of program, and what is refused.

use std::fs;
use std::io::Write;

use serde_json::json;

use super::{ETHERNET, PATHS, arguments, bench, pcap, refusal, udp, warnings, whole, with_frames};
use crate::support::{Scratch, succeed, workload};

#[test]
fn debians_filter_passes_udp_and_aborts_runts() {
    host_only!();
    let runts = std::iter::repeat_n(udp(53)[..20].to_vec(), 10);
    let scratch = with_frames((0..30).map(udp).chain(runts));
    let object = format!("/usr/lib/{}-linux-gnu/bpf/xdpfilt_alw_all.o", std::env::consts::ARCH);
    // Its maps ask to be pinned.
    let script = "mount -t bpf bpf /sys/fs/bpf && \"$@\" && ! ls /sys/fs/bpf | grep -v debug >&2";
    let mut command = scratch.command("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).arg(crate::support::perfbee_path());
    let result = succeed(command.args(arguments(&object, &[]))).json();
    assert_eq!(result["verdicts"], json!({"XDP_PASS": 30, "XDP_ABORTED": 10}));
    assert!(
        result["ns_per_run"].as_f64().unwrap() > 0.0 && warnings(&result).is_empty(),
        "{result}"
    );
}

/// A section with an interface for each packet.
fn pcapng(word: fn(u32) -> [u8; 4], packets: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let block = |kind: u32, fields: &[u32], data: &[u8]| {
        let mut body: Vec<u8> =
            fields.iter().flat_map(|&it| word(it)).chain(data.to_vec()).collect();
        body.resize(body.len().next_multiple_of(4), 0);
        let length = word(body.len() as u32 + 12);
        [&word(kind)[..], &length, &body, &length].concat()
    };
    let first_half = |value: u32| if word(1)[0] == 1 { value } else { value << 16 };
    let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, first_half(1), u32::MAX, u32::MAX], &[]);
    for (interface, (link, data)) in (0..).zip(packets) {
        file.extend(block(1, &[first_half(*link), 0], &[]));
        file.extend(block(6, &[interface, 0, 0, data.len() as u32, data.len() as u32], data));
    }
    file
}

#[test]
fn every_form_of_a_capture_gives_the_same_frames() {
    let (frame, scratch) = (udp(53), Scratch::new());
    let behind = |header: &[u8]| [header, &frame[14..]].concat();
    let links = [
        (ETHERNET, frame.clone()),
        (113, behind(&[0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0, 8, 0])),
        (276, behind(&[8, 0, 0, 0, 0, 0, 0, 2, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0])),
        (101, behind(&[])),
        (0, behind(&[2, 0, 0, 0])),
    ];
    let mut compressed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    compressed.write_all(&pcapng(u32::to_be_bytes, &links)).unwrap();
    let files = [
        ([pcapng(u32::to_le_bytes, &links), pcapng(u32::to_le_bytes, &links[3..])].concat(), 7),
        (compressed.finish().unwrap(), 5),
        (pcap(u32::to_be_bytes, 0xa1b2_3c4d, 101, &whole([behind(&[])])), 1),
    ];
    for (file, count) in files {
        fs::write(scratch.path("in.pcap"), file).unwrap();
        assert_eq!(bench(&scratch, "shoot_dns", &[])["verdicts"], json!({"TC_ACT_SHOT": count}));
    }
}

#[test]
fn packets_that_cannot_run_as_they_were_are_counted() {
    let scratch = Scratch::new();
    let packets = [
        (udp(1), 64),
        (vec![0; 9], 9),
        (udp(1)[..30].to_vec(), 64),
        (vec![0; 70_000], 70_000),
        (udp(1), 64),
    ];
    let file = pcap(u32::to_le_bytes, 0xa1b2_c3d4, ETHERNET, &packets);
    fs::write(scratch.path("in.pcap"), &file[..file.len() - 5]).unwrap();
    let result = bench(&scratch, "strip_tag", &[]);
    let census = json!({"read": 4, "run": 2, "cut_short": 1, "too_short": 1, "too_large": 1, "other_link": 0});
    assert_eq!((&result["packets"], &result["verdicts"]), (&census, &json!({"XDP_PASS": 2})));
    let skipped = "bench-packets-skipped";
    assert_eq!(warnings(&result), [skipped, skipped, "bench-packets-cut"]);
    let mut numbers = [0, 1].map(|place| result["slowest"][place]["packet"].as_u64());
    numbers.sort();
    assert_eq!(numbers, [Some(1), Some(3)]);
}

#[test]
fn a_capture_too_large_to_keep_is_read_again_in_order() {
    let long = |number: u32| [udp((number % 200) as u8), vec![0; 3000]].concat();
    let result = bench(&with_frames((0..11_111).map(long)), "track_flows", &[]);
    assert_eq!(result["verdicts"], json!({"XDP_PASS": 10_911, "XDP_TX": 200}));
    assert_eq!(warnings(&result), [""; 0]);
}

#[test]
fn a_socket_filter_sees_the_ethernet_header() {
    let scratch = with_frames([53, 53, 80].map(udp));
    assert_eq!(bench(&scratch, "keep_dns", &[])["verdicts"], json!({"ACCEPT": 2, "DROP": 1}));
    assert_eq!(bench(&scratch, "keep_dns", &["--socket", "ip"])["verdicts"], json!({"DROP": 3}));
}

#[test]
fn a_program_that_sends_reaches_no_device() {
    host_only!();
    let (scratch, object) = (with_frames([udp(1)]), workload(PATHS));
    let script = "ip link add one type veth peer name other && ip link set one up && \
        ip link set other up && exec \"$@\"";
    let mut command = scratch.command("unshare");
    command.args(["--net", "sh", "-c", script, "sh"]).arg(crate::support::perfbee_path());
    let result = succeed(command.args(arguments(&object, &["--prog", "mirror"]))).json();
    assert_eq!(result["verdicts"], json!({"TC_ACT_SHOT": 1}));
    assert_eq!(warnings(&result), ["bench-unlike-live"]);
}

#[test]
fn what_cannot_be_run_gets_one_line() {
    let scratch = with_frames([udp(1)]);
    fs::write(scratch.path("text"), "no capture, and no object").unwrap();
    for (flags, expected) in [
        (&[][..], "strip_tag, track_flows"),
        (&["--prog", "nothing"], "has no program `nothing`; it has steady"),
        (&["--prog", "steady", "--pcap", "text"], "not a pcap"),
        (&["--prog", "steady", "-o", "in.pcap"], "being read"),
        (&["--prog", "steady", "--fail-above", "5"], "two objects"),
        (
            &["--prog", "steady,keep_dns", &workload(PATHS)],
            "one program is xdp and the other socket",
        ),
    ] {
        let line = refusal(&scratch, flags);
        assert!(line.contains(expected), "{flags:?}: {line}");
    }
    assert!(scratch.refused(&arguments("text", &[])).contains("text is not a BPF object"));
}

#[test]
fn a_live_program_is_refused() {
    let file = capture::object::ObjectFile::open(workload(PATHS).as_ref()).unwrap();
    let _live = file.load("track_flows").unwrap();
    let line = with_frames([udp(1)]).refused(&arguments("track_flows", &[]));
    assert!(line.contains("is a live program"), "{line}");
}
