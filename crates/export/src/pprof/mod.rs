//! pprof's gzipped protocol buffer, with every address already resolved.

mod compact;
mod message;

use std::io::{self, Write};
use std::sync::Arc;

use analysis::Selection;
use analysis::attr::flag;
use analysis::waits::{self};
use analysis::{CodeKind, Container, LocationId, Module, Profile, Recording, Row, ThreadId};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::function::{self, Kind};
use crate::{Options, about};
use analysis::Numbering;

/// What a sample stands for in a profile of waits alone.
const WAIT_INTERVAL: u64 = 1_000_000;

/// Keeps each thread and address apart. `span` is the time that the profile covers, on the
/// recording's clock, if not all of it.
pub fn write(
    recording: &Recording,
    profile: &Profile,
    selection: &Selection,
    span: Option<(u64, u64)>,
    options: Options,
    out: &mut impl Write,
) -> io::Result<()> {
    let message = build(recording, profile, selection, span, options);
    finish(message, has_waits(recording, selection), out)
}

/// Like [`write`], but merged by line, and within the default limits of stores such as Pyroscope.
pub fn write_compact(
    recording: &Recording,
    profile: &Profile,
    selection: &Selection,
    span: Option<(u64, u64)>,
    options: Options,
    out: &mut impl Write,
) -> io::Result<()> {
    let message = compact::compact(build(recording, profile, selection, span, options));
    finish(message, has_waits(recording, selection), out)
}

fn has_waits(recording: &Recording, selection: &Selection) -> bool {
    selection.events.iter().any(|&event| waits::Kind::is_wait(&recording.events()[event]))
}

fn build(
    recording: &Recording,
    profile: &Profile,
    selection: &Selection,
    span: Option<(u64, u64)>,
    options: Options,
) -> message::Profile {
    let mut builder = Builder { options, ..Builder::default() };
    builder.text("");
    let rows: Vec<&Row> = profile.rows.iter().filter(|row| selection.has(row)).collect();
    // pprof takes the first mapping for the program's own.
    let executable = |row: &&Row| {
        let stack = profile.stack(row.stack).iter().rev();
        let mut modules = stack.map(|&location| &recording.location(location).module);
        Some((row.period, modules.find(|module| is_executable(module))?))
    };
    if let Some((_, main)) = rows.iter().filter_map(executable).max_by_key(|(period, _)| *period) {
        let main = main.clone();
        builder.mapping(recording, &main);
    }
    for row in rows {
        builder.sample(recording, profile.stack(row.stack), row);
    }

    let unit = if selection.is_time { "nanoseconds" } else { "count" };
    let cost = builder.value_type(cost_name(recording, selection), unit);
    let (start, end) = span.unwrap_or_else(|| about::span(recording));
    let notices = analysis::notices(recording);
    let is_wait = |&event: &usize| waits::Kind::is_wait(&recording.events()[event]);
    let period = match selection.events.iter().find(|event| !is_wait(event)) {
        Some(&event) if has_waits(recording, selection) => {
            interval(recording, event).unwrap_or(WAIT_INTERVAL)
        }
        Some(&event) => mean_cost(&builder.message).or(interval(recording, event)).unwrap_or(1),
        None => WAIT_INTERVAL,
    };
    message::Profile {
        sample_type: vec![builder.value_type("samples", "count"), cost],
        default_sample_type: cost.name,
        period_type: Some(cost),
        period: signed(period),
        time_nanos: signed(about::unix_nanoseconds(recording, start).unwrap_or(0)),
        duration_nanos: signed(end.saturating_sub(start)),
        comment: notices.iter().map(|notice| builder.text(&about::notice_line(notice))).collect(),
        string_table: builder.strings.values,
        ..builder.message
    }
}

fn finish(mut message: message::Profile, has_waits: bool, out: &mut impl Write) -> io::Result<()> {
    if has_waits {
        count_in_periods(&mut message);
    }
    let mut gzip = GzEncoder::new(out, Compression::fast());
    gzip.write_all(&message.encode_to_vec())?;
    gzip.finish().map(drop)
}

fn is_executable(module: &Module) -> bool {
    module.kind == CodeKind::User && module.path.starts_with('/') && !module.name.contains(".so")
}

/// Readers know CPU time by the name `cpu`.
fn cost_name<'a>(recording: &Recording, selection: &'a Selection) -> &'a str {
    let is_clock = |&event: &usize| recording.events()[event].attr.is_clock();
    if selection.view.is_none() && selection.events.iter().all(is_clock) {
        "cpu"
    } else {
        &selection.name
    }
}

/// The nanoseconds from one sample of an event to the next, if that is fixed.
fn interval(recording: &Recording, event: usize) -> Option<u64> {
    let attr = &recording.events()[event].attr;
    let interval = match attr.has(flag::FREQ) {
        true => 1_000_000_000_u64.checked_div(attr.sample_period),
        false => attr.is_clock().then_some(attr.sample_period),
    };
    interval.filter(|&interval| interval > 0)
}

fn mean_cost(message: &message::Profile) -> Option<u64> {
    let sum = |at: usize| message.sample.iter().map(|it| it.value[at] as u128).sum::<u128>();
    let mean = (sum(1) + sum(0) / 2).checked_div(sum(0))?;
    u64::try_from(mean).ok().filter(|&mean| mean > 0)
}

/// Parca takes `samples` times the period for the cost, but a wait is one sample however long it
/// is. So this counts the samples that a clock would have taken, and carries what is left over.
fn count_in_periods(message: &mut message::Profile) {
    let mut left_over = message.period / 2;
    for sample in &mut message.sample {
        let time = sample.value[1].saturating_add(left_over);
        (sample.value[0], left_over) = (time / message.period, time % message.period);
    }
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

#[derive(Default)]
struct Builder {
    options: Options,
    message: message::Profile,
    strings: Numbering<String>,
    /// By the index of our own location. 0 until it is first used.
    location_ids: Vec<u64>,
    wait_location_ids: FxHashMap<Kind, u64>,
    function_ids: FxHashMap<(i64, i64), u64>,
    /// By the module's address in memory.
    mapping_ids: FxHashMap<usize, u64>,
    labels: FxHashMap<(ThreadId, u64), Vec<message::Label>>,
}

impl Builder {
    fn text(&mut self, text: &str) -> i64 {
        self.strings.index_of(&*analysis::text::printable(text)).into()
    }

    fn value_type(&mut self, name: &str, unit: &str) -> message::ValueType {
        message::ValueType { name: self.text(name), unit: self.text(unit) }
    }

    fn sample(&mut self, recording: &Recording, stack: &[LocationId], row: &Row) {
        let wait = Kind::of_wait(recording, row.event);
        let mut location_id = Vec::with_capacity(stack.len() + 1);
        location_id.extend(wait.map(|kind| self.wait_location(kind)));
        location_id.extend(stack.iter().map(|&location| self.location(recording, location)));

        let label = self.labels(recording, row).to_vec();
        let value = vec![signed(row.samples), signed(row.period)];
        self.message.sample.push(message::Sample { location_id, value, label });
    }

    fn labels(&mut self, recording: &Recording, row: &Row) -> &[message::Label] {
        let key = (row.thread, row.cgroup);
        if !self.labels.contains_key(&key) {
            let thread = recording.thread(row.thread);
            let Container { id, pod_uid } = about::container(recording, row.cgroup);
            let texts = [
                ("comm", Some(thread.comm.to_string())),
                ("pid", Some((thread.pid as i32).to_string())),
                ("tid", Some((thread.tid as i32).to_string())),
                ("cgroup", recording.cgroup(row.cgroup).map(|path| path.to_string())),
                ("container_id", id),
                ("pod_uid", pod_uid),
            ];
            let labels = texts.into_iter().filter_map(|(key, text)| {
                Some(message::Label { text: self.text(&text?), key: self.text(key) })
            });
            let labels = labels.collect();
            self.labels.insert(key, labels);
        }
        &self.labels[&key]
    }

    fn location(&mut self, recording: &Recording, location: LocationId) -> u64 {
        self.location_ids.resize(recording.ids.location_count(), 0);
        if self.location_ids[location.index()] == 0 {
            let frames = function::frames(recording, location, self.options);
            let place = recording.location(location).clone();
            let mapping_id = self.mapping(recording, &place.module);
            let address = place.instruction();
            let mapping = &mut self.message.mapping[mapping_id as usize - 1];
            if place.module.kind != CodeKind::User {
                let is_first = mapping.memory_limit == 0;
                mapping.memory_start =
                    if is_first { address } else { mapping.memory_start.min(address) };
            }
            mapping.memory_limit = mapping.memory_limit.max(address.saturating_add(1));
            let line = frames.iter().map(|frame| message::Line {
                function_id: self.function(&function::name(frame), frame.file.as_deref()),
                line: frame.line.unwrap_or(0).into(),
            });
            let line = line.collect();
            self.location_ids[location.index()] = self.add_location(mapping_id, address, line);
        }
        self.location_ids[location.index()]
    }

    fn wait_location(&mut self, kind: Kind) -> u64 {
        if !self.wait_location_ids.contains_key(&kind) {
            let line =
                message::Line { function_id: self.function(kind.wait_frame(), None), line: 0 };
            let id = self.add_location(0, 0, vec![line]);
            self.wait_location_ids.insert(kind, id);
        }
        self.wait_location_ids[&kind]
    }

    fn add_location(&mut self, mapping_id: u64, address: u64, line: Vec<message::Line>) -> u64 {
        let id = self.message.location.len() as u64 + 1;
        self.message.location.push(message::Location { id, mapping_id, address, line });
        id
    }

    fn function(&mut self, name: &str, file: Option<&str>) -> u64 {
        let (name, filename) = (self.text(name), self.text(file.unwrap_or_default()));
        *self.function_ids.entry((name, filename)).or_insert_with(|| {
            let id = self.message.function.len() as u64 + 1;
            self.message.function.push(message::Function { id, name, filename });
            id
        })
    }

    /// A binary is one mapping for all processes, at address 0, so its addresses are file offsets.
    fn mapping(&mut self, recording: &Recording, module: &Arc<Module>) -> u64 {
        let key = Arc::as_ptr(module).addr();
        if let Some(&id) = self.mapping_ids.get(&key) {
            return id;
        }
        let id = self.message.mapping.len() as u64 + 1;
        let build_id = module.image.and_then(|image| recording.names.symbolizer.build_id(image));
        let build_id: String =
            build_id.iter().flatten().map(|byte| format!("{byte:02x}")).collect();
        let (start, len) = module.function.as_ref().map_or((0, 0), |code| (code.address, code.len));
        let mapping = message::Mapping {
            id,
            memory_start: start,
            memory_limit: start.saturating_add(len.into()),
            filename: self.text(&module.path),
            build_id: self.text(&build_id),
            // These keep a reader from resolving addresses again, against files of its own.
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        self.message.mapping.push(mapping);
        self.mapping_ids.insert(key, id);
        id
    }
}
