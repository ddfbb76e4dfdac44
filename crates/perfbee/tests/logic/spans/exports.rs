//! Timelines for Perfetto and for the Firefox Profiler.

use std::collections::BTreeMap;
use std::fs;

use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Value, json};
use synthetic::{MILLISECOND as MS, Synthetic};

use super::server;
use crate::common::Scratch;
use crate::common::json::{list, with};

/// A protobuf message, read by the numbers of its fields.
#[derive(Default)]
struct Fields<'a>(Vec<(u32, u64, &'a [u8])>);

impl<'a> Fields<'a> {
    fn of(mut bytes: &'a [u8]) -> Self {
        let mut fields = Vec::new();
        while let Ok((tag, kind)) = decode_key(&mut bytes) {
            let number =
                if kind == WireType::SixtyFourBit { 8 } else { decode_varint(&mut bytes).unwrap() };
            let len = if kind == WireType::Varint { 0 } else { number as usize };
            fields.push((tag, number, bytes.split_off(..len).unwrap()));
        }
        Self(fields)
    }

    fn get(&self, tag: u32) -> (u64, &'a [u8]) {
        self.0.iter().find(|it| it.0 == tag).map_or((0, &[]), |it| (it.1, it.2))
    }

    fn text(&self, tag: u32) -> &'a str {
        str::from_utf8(self.get(tag).1).unwrap()
    }
}

#[test]
fn perfetto_gets_states_arrows_and_spans() {
    let scratch = Scratch::with(&server(10));
    scratch.ok(&["export", "-o", "trace.pftrace"]);
    let trace = fs::read(scratch.path("trace.pftrace")).unwrap();
    let (mut names, mut open, mut times) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let (mut starts, mut arrows) = (BTreeMap::new(), Vec::new());
    for packet in Fields::of(&trace).0.iter().map(|it| Fields::of(it.2)) {
        let (time, track, event) =
            (packet.get(8).0, Fields::of(packet.get(60).1), Fields::of(packet.get(11).1));
        let parent = names.get(&track.get(5).0).copied();
        names.insert(track.get(1).0, parent.unwrap_or(Fields::of(track.get(4).1).text(5)));
        let (id, thread) =
            (event.get(11).0, names.get(&event.get(11).0).copied().unwrap_or_default());
        match event.get(9).0 {
            1 => assert!(open.insert(id, (event.text(23), time)).is_none()),
            2 => {
                let (name, start) = open.remove(&id).unwrap();
                *times.entry((thread, name)).or_insert(0) += (time - start) / MS;
            }
            _ => {}
        }
        starts.extend(Some((event.get(47).1, thread)).filter(|it| !it.0.is_empty()));
        arrows.extend(starts.get(event.get(48).1).map(|from| (*from, thread)));
    }
    let expected = [
        (("front", "blocked"), 60),
        (("front", "running"), 940),
        (("front", "serve"), 80),
        (("worker", "blocked"), 30),
    ];
    assert!(
        expected.iter().all(|(slice, time)| times[slice] == *time) && open.is_empty(),
        "{times:?}"
    );
    assert_eq!(arrows, [vec![("worker", "front"); 10], vec![("holder", "worker")]].concat());
    let plain = Scratch::with(&Synthetic::example());
    assert!(plain.refused(&["export", "--format", "perfetto"]).contains("record with --timeline"));
}

#[test]
fn firefox_gets_spans_as_markers_in_any_view() {
    let scratch = Scratch::with(&server(10));
    for (flags, count, weight) in
        [(["--view", "off-cpu"], 10, 100.0), (["--view=critical-path", "--min-span=20"], 1, 35.0)]
    {
        let args = [&["export", "--format", "firefox", "-o", "-"], &flags[..]].concat();
        let threads = list(&scratch.ok(&args).json()["threads"]);
        let markers = &with(&threads, "name", "front")["markers"];
        let data = list(&markers["data"]);
        let spans: Vec<_> =
            (0..data.len()).filter(|&index| data[index]["type"] == "Span").collect();
        let last =
            ["startTime", "endTime", "data"].map(|column| &markers[column][spans[count - 1]]);
        assert_eq!(
            (spans.len(), json!(last)),
            (count, json!([901.0, 936.0, {"type": "Span", "id": 10, "records_lost": false}]))
        );
        let sum = |samples: &Value| match samples["weight"].as_array() {
            Some(weights) => weights.iter().filter_map(Value::as_f64).sum(),
            None => samples["length"].as_f64().unwrap(),
        };
        assert_eq!(threads.iter().map(|thread| sum(&thread["samples"])).sum::<f64>(), weight);
    }
}
