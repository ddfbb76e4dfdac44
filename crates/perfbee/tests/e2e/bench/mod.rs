//! `perfbee bench`, on programs whose verdicts and costs are known by construction.

mod captures;
mod counts;
mod live;
mod maps;
mod times;

use serde_json::Value;

use crate::support::{Scratch, workload};

const PATHS: &str = "packet_paths.bpf.o";
const ETHERNET: u32 = 1;

/// An Ethernet frame of 64 bytes, with UDP to this port.
fn udp(port: u8) -> Vec<u8> {
    let ethernet = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 8, 0];
    let ip = [0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
    [&ethernet[..], &ip, &[0x30, 0x39, 0, port, 0, 30, 0, 0], &[0; 22]].concat()
}

/// Each packet comes with its length on the wire.
fn pcap(word: fn(u32) -> [u8; 4], magic: u32, link: u32, packets: &[(Vec<u8>, usize)]) -> Vec<u8> {
    let version = if word(1)[0] == 1 { 0x0004_0002 } else { 0x0002_0004 };
    let mut file = [magic, version, 0, 0, 1 << 18, link].map(word).concat();
    for (data, length) in packets {
        file.extend([1, 2, data.len() as u32, *length as u32].map(word).concat());
        file.extend(data);
    }
    file
}

fn whole(frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<(Vec<u8>, usize)> {
    frames.into_iter().map(|frame| (frame.len(), frame)).map(|it| (it.1, it.0)).collect()
}

/// A folder with these frames in `in.pcap`.
fn with_frames(frames: impl IntoIterator<Item = Vec<u8>>) -> Scratch {
    let scratch = Scratch::new();
    let file = pcap(u32::to_le_bytes, 0xa1b2_c3d4, ETHERNET, &whole(frames));
    std::fs::write(scratch.path("in.pcap"), file).unwrap();
    scratch
}

fn arguments<'a>(object: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    [&["bench", object, "--pcap", "in.pcap", "--duration", "0", "--json"], flags].concat()
}

#[track_caller]
fn bench(scratch: &Scratch, program: &str, flags: &[&str]) -> Value {
    scratch.ok(&arguments(&workload(PATHS), &[&["--prog", program], flags].concat())).json()
}

#[track_caller]
fn refusal(scratch: &Scratch, flags: &[&str]) -> String {
    scratch.refused(&arguments(&workload(PATHS), flags))
}

fn warnings(result: &Value) -> Vec<&str> {
    let notices = result["notices"].as_array().unwrap().iter().filter(|it| it["warning"] == true);
    notices.map(|notice| notice["code"].as_str().unwrap()).collect()
}
