//! A sample as one line of JSON.

use std::io::Write;

use analysis::{Context, Recording, Sample, StackEntry, slot};
use perfdata::sample::ABSENT;
use serde_json::{Value, json};

use super::Args;
use crate::output::write_json;

pub struct Printer {
    inline: bool,
    max_stack: usize,
    /// The frames of each location, each without its opening brace and its address.
    frames: Vec<Option<Vec<Vec<u8>>>>,
}

impl Printer {
    pub fn new(args: &Args) -> Self {
        Self {
            inline: !args.no_inline,
            max_stack: args.max_stack.unwrap_or(usize::MAX),
            frames: Vec::new(),
        }
    }

    pub fn print(&mut self, recording: &mut Recording, sample: &Sample<'_>, out: &mut Vec<u8>) {
        let thread = recording.thread(sample.thread);
        let mut head = json!({
            "comm": &*thread.comm,
            "pid": thread.pid as i32,
            "tid": thread.tid as i32,
            "cpu": (sample.cpu != ABSENT).then_some(sample.cpu),
            "time": sample.time,
            "event": recording.events()[sample.event].name,
            "period": sample.period,
        });
        if let Some(path) = recording.cgroup(sample.cgroup) {
            head["cgroup"] = json!(**path);
        }
        if !sample.stack.is_empty() {
            let stack: Vec<_> = sample.stack.iter().map(|entry| entry.location).collect();
            head["context"] = json!(Context::of(recording, &stack).name());
        }
        if sample.weight != 0 {
            head["weight"] = json!(sample.weight);
        }
        let _ = write_json(&mut *out, &head);
        out.pop();
        out.extend_from_slice(b",\"stack\":[");

        let leaf = [StackEntry { address: sample.ip, location: sample.leaf, unwound: false }];
        let stack = if sample.stack.is_empty() { &leaf } else { sample.stack };
        for entry in stack.iter().take(self.max_stack) {
            for frame in slot(&mut self.frames, entry.location.index())
                .get_or_insert_with(|| describe(recording, entry, self.inline))
            {
                // A string, since JavaScript and jq would round a kernel address.
                let _ = write!(out, "{{\"ip\":\"{:#x}\",", entry.address);
                out.extend_from_slice(frame);
                out.push(b',');
            }
        }
        out.pop_if(|last| *last == b',');
        out.extend_from_slice(b"]}\n");
    }
}

fn describe(recording: &mut Recording, entry: &StackEntry, inline: bool) -> Vec<Vec<u8>> {
    let frames = match inline {
        true => recording.frames(entry.location),
        false => [recording.real_frame(entry.location, true)].into(),
    };
    let encode = |frame: &analysis::Frame| {
        let program = frame.module.program();
        let fields: Value = json!({
            "symbol": frame.name(),
            "offset": frame.symbol.as_ref().map(|_| frame.symbol_offset),
            "dso": &*frame.module.path,
            "file": frame.file.as_deref(),
            "line": frame.line,
            "source": frame.text.as_deref(),
            "inlined": frame.inlined,
            "prog": program.and_then(|id| recording.bpf.name(id)).as_deref(),
            "prog_id": program,
        });
        let mut text = Vec::new();
        let _ = write_json(&mut text, &fields);
        text.split_off(1)
    };
    frames.iter().map(encode).collect()
}
