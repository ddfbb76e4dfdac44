//! A sample as one line of JSON.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use analysis::tracepoint::{Format, Typed};
use analysis::{Context, Notice, Recording, Sample, StackEntry, slot};
use perfdata::sample::ABSENT;
use serde_json::{Value, json};

use super::Args;
use crate::output::write_json;

/// How long a live pipe's latest sample waits to learn whether it is the last.
pub const LONGEST_HOLD: Duration = Duration::from_secs(2);

const LINE_END: &[u8] = b"}\n";

/// Holds the latest line back. The last one carries the notices, since readers take every line
/// for a sample.
#[derive(Default)]
pub struct LastLine {
    /// Without its [`LINE_END`].
    held: Vec<u8>,
    idle_since: Option<Instant>,
}

impl LastLine {
    /// `lines` are one or more whole ones.
    pub fn write(&mut self, lines: &[u8], out: &mut impl Write) -> io::Result<()> {
        self.release(&[], out)?;
        let lines = lines.strip_suffix(LINE_END).unwrap_or(lines);
        let last = lines.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        self.held.extend_from_slice(&lines[last..]);
        self.idle_since = None;
        out.write_all(&lines[..last])
    }

    /// Writes the line that is held, if there is one.
    pub fn release(&mut self, notices: &[Notice], out: &mut impl Write) -> io::Result<()> {
        if self.held.is_empty() {
            return Ok(());
        }
        if !notices.is_empty() {
            self.held.extend_from_slice(b",\"notices\":");
            write_json(&mut self.held, &notices)?;
        }
        self.held.extend_from_slice(LINE_END);
        out.write_all(self.held.drain(..).as_slice())
    }

    pub fn release_if_idle(&mut self, out: &mut impl Write) -> io::Result<()> {
        match self.idle_since.get_or_insert_with(Instant::now).elapsed() >= LONGEST_HOLD {
            true => self.release(&[], out),
            false => Ok(()),
        }
    }
}

pub struct Printer {
    formats: Vec<Option<Format>>,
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
            formats: Vec::new(),
        }
    }

    pub fn print(&mut self, recording: &Recording, sample: &Sample<'_>, out: &mut Vec<u8>) {
        if self.formats.len() != recording.events().len() {
            self.formats.extend(Format::of_events(recording, self.formats.len()));
        }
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
        if let Some(format) = self.formats[sample.event].as_ref().filter(|_| !sample.raw.is_empty())
        {
            let field = |(name, value): (_, Option<_>)| (name, value.map_or(Value::Null, typed));
            head["fields"] = format.values(sample.raw).map(field).collect();
            head["trace"] = json!(format.print(sample.raw, recording));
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
        out.push(b']');
        out.extend_from_slice(LINE_END);
    }
}

fn typed(value: Typed) -> Value {
    match value {
        Typed::Flag(flag) => json!(flag),
        Typed::Signed(number) => json!(number),
        Typed::Unsigned(number) => json!(number),
        Typed::Pointer(address) => json!(format!("{address:#x}")),
        Typed::Text(text) => json!(text),
        Typed::Array(items) => items.into_iter().map(typed).collect(),
    }
}

fn describe(recording: &Recording, entry: &StackEntry, inline: bool) -> Vec<Vec<u8>> {
    let frames = match inline {
        true => recording.frames(entry.location),
        false => &[recording.real_frame(entry.location, true)],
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
            "prog": program.and_then(|id| recording.names.bpf.name(id)).as_deref(),
            "prog_id": program,
        });
        let mut text = Vec::new();
        let _ = write_json(&mut text, &fields);
        text.split_off(1)
    };
    frames.iter().map(encode).collect()
}
