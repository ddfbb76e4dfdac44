//! A sample in the layout of perf 7.3, byte for byte, since other programs parse it.

use std::io::Write;

use analysis::text::printable;
use analysis::tracepoint::Format;
use analysis::{Recording, Sample, StackEntry, slot};
use perfdata::attr::field;

use super::Args;
use super::fields::{Choice, Field, Fields};
use super::frames::Frames;

pub struct Printer {
    choice: Choice,
    nanoseconds: bool,
    /// The time that is printed as 0. With `--reltime`, the first sample sets it.
    origin: Option<u64>,
    hides_callers: bool,
    max_stack: usize,
    layouts: Vec<Layout>,
    /// The text of each thread, up to its CPU, and the event that it was made for.
    threads: Vec<Option<(usize, Box<[u8]>)>>,
    frames: Frames,
}

/// How the samples of one event are printed.
struct Layout {
    fields: Fields,
    name: String,
    with_callers: bool,
    format: Option<Format>,
}

impl Printer {
    pub fn new(args: &Args, choice: Choice) -> Self {
        Self {
            choice,
            nanoseconds: args.ns,
            origin: (!args.reltime).then_some(0),
            hides_callers: args.hide_call_graph,
            max_stack: args.max_stack.unwrap_or(usize::MAX),
            layouts: Vec::new(),
            threads: Vec::new(),
            frames: Frames::new(args),
        }
    }

    #[inline]
    pub fn print(&mut self, recording: &Recording, sample: &Sample<'_>, out: &mut Vec<u8>) {
        if self.layouts.len() != recording.events().len() {
            self.lay_out(recording);
        }
        self.print_head(recording, sample, out);
        let layout = &self.layouts[sample.event];
        if layout.fields.has_frames() {
            let (fields, in_stack) = (layout.fields, layout.with_callers);
            let leaf = [StackEntry { address: sample.ip, location: sample.leaf, unwound: false }];
            let stack = if in_stack && !sample.stack.is_empty() { sample.stack } else { &leaf };
            out.extend(in_stack.then_some(b'\n'));
            for entry in stack.iter().take(self.max_stack) {
                self.frames.print(recording, *entry, fields, in_stack, out);
            }
        }
        out.push(b'\n');
    }

    fn lay_out(&mut self, recording: &Recording) {
        let widest =
            recording.events().iter().map(|event| event.name.len()).max().unwrap_or(0).min(256);
        let formats = Format::of_events(recording, self.layouts.len());
        let events = recording.events()[self.layouts.len()..].iter().zip(formats);
        let new = events.map(|(event, format)| Layout {
            fields: self.choice.for_event(event),
            name: format!("{:>widest$}: ", printable(&event.name)),
            with_callers: !self.hides_callers && event.attr.samples(field::CALLCHAIN),
            format,
        });
        self.layouts.extend(new);
    }

    #[inline]
    fn print_head(&mut self, recording: &Recording, sample: &Sample<'_>, out: &mut Vec<u8>) {
        let layout = &self.layouts[sample.event];
        let fields = layout.fields;
        match slot(&mut self.threads, sample.thread.index()) {
            Some((event, text)) if *event == sample.event => out.extend_from_slice(text),
            other => out.extend_from_slice(
                &other.insert((sample.event, thread_text(recording, sample, layout))).1,
            ),
        }
        if fields.has(Field::Cpu) {
            out.push(b'[');
            put_number(out, sample.cpu.into(), 3, b'0');
            out.extend_from_slice(b"] ");
        }
        if fields.has(Field::Time) {
            let time = sample.time.saturating_sub(*self.origin.get_or_insert(sample.time));
            let (seconds, rest) = (time / 1_000_000_000, time % 1_000_000_000);
            put_number(out, seconds, 5, b' ');
            out.push(b'.');
            if self.nanoseconds {
                put_number(out, rest, 9, b'0')
            } else {
                put_number(out, rest / 1000, 6, b'0')
            }
            out.extend_from_slice(b": ");
        }
        if fields.has(Field::Period) {
            put_number(out, sample.period, 10, b' ');
            out.push(b' ');
        }
        if fields.has(Field::Event) {
            out.extend_from_slice(layout.name.as_bytes());
        }
        if let Some(format) = layout.format.as_ref().filter(|_| fields.has(Field::Trace)) {
            out.extend_from_slice(printable(&format.print(sample.raw, recording)).as_bytes());
        }
        if fields.has(Field::Addr) {
            let _ = write!(out, "{:16x}", sample.addr);
        }
        if fields.has(Field::Weight) {
            put_number(out, sample.weight, 16, b' ');
        }
        if fields.has(Field::Cgroup) {
            let _ = write!(
                out,
                " {}",
                printable(recording.cgroup(sample.cgroup).map_or("unknown", |path| path))
            );
        }
    }
}

fn thread_text(recording: &Recording, sample: &Sample<'_>, layout: &Layout) -> Box<[u8]> {
    let thread = recording.thread(sample.thread);
    let (comm, pid, tid) = (printable(&thread.comm), thread.pid as i32, thread.tid as i32);
    let mut text = Vec::new();
    if layout.fields.has(Field::Comm) {
        let width = if layout.with_callers && layout.fields.has_frames() { 0 } else { 16_usize };
        let _ = write!(text, "{:pad$}{comm} ", "", pad = width.saturating_sub(comm.len()));
    }
    let _ = match (layout.fields.has(Field::Pid), layout.fields.has(Field::Tid)) {
        (true, true) => write!(text, "{pid:7}/{tid:<7} "),
        (true, false) => write!(text, "{pid:7} "),
        (false, true) => write!(text, "{tid:7} "),
        (false, false) => Ok(()),
    };
    text.into()
}

/// The general formatter would take most of the time that a sample costs.
#[inline]
fn put_number(out: &mut Vec<u8>, mut number: u64, width: usize, pad: u8) {
    let count = number.checked_ilog10().unwrap_or(0) as usize + 1;
    let end = out.len() + count.max(width);
    out.extend_from_slice(&[pad; 20]);
    out.truncate(end);
    for digit in out[end - count..].iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}
