//! Reads the parts of a pprof file that the tests look at. A guest has no `go tool pprof`.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::TcpStream;

use prost::Message;

use super::server::Answer;

#[derive(Message)]
struct File {
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "10")]
    nanoseconds: u64,
    #[prost(uint64, tag = "12")]
    period: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    number: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

#[derive(Debug)]
pub struct Profile {
    pub seconds: f64,
    pub labels: BTreeSet<String>,
    /// Each stack's seconds, and its frames from the leaf on as `FUNCTION FILE:LINE;`.
    stacks: Vec<(f64, String)>,
}

impl Profile {
    #[track_caller]
    pub fn read(stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(&*Answer::read(stream).ok()).read_to_end(&mut bytes).unwrap();
        let file = File::decode(&*bytes).unwrap();
        let text = |index: u64| &file.strings[index as usize];
        let frame = |line: &Line| {
            let function = file.functions.iter().find(|it| it.id == line.function).unwrap();
            format!("{} {}:{};", text(function.name), text(function.file), line.number)
        };
        let lines = |id: &u64| &file.locations.iter().find(|it| it.id == *id).unwrap().lines;
        let stacks = file.samples.iter().map(|sample| {
            (
                sample.values[1] as f64 / 1e9,
                sample.locations.iter().flat_map(lines).map(frame).collect(),
            )
        });
        // Parca multiplies the samples by the period.
        let sum = |at: usize| file.samples.iter().map(|sample| sample.values[at]).sum::<u64>();
        assert!((sum(0) * file.period).abs_diff(sum(1)) <= file.period, "{file:?}");
        let labels = file.samples.iter().flat_map(|sample| &sample.labels);
        let labels = labels.map(|label| text(label.key).clone()).collect();
        Self { seconds: file.nanoseconds as f64 / 1e9, labels, stacks: stacks.collect() }
    }

    /// The seconds of the stacks that have all these parts.
    pub fn seconds_in(&self, parts: &[&str]) -> f64 {
        let has_all = |stack: &str| parts.iter().all(|part| stack.contains(part));
        self.stacks.iter().filter(|(_, stack)| has_all(stack)).map(|(seconds, _)| seconds).sum()
    }
}
