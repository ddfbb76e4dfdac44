//! pprof's gzipped protocol buffer, with every address already resolved.

mod message;

mod builder;

mod compact;

use std::io::{self, Write};

use analysis::{CodeKind, Module, Recording, Selected, Selection, waits};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use self::builder::{Builder, signed};
use crate::about;

/// What a sample stands for in a profile of waits alone.
const WAIT_INTERVAL: u64 = 1_000_000;

/// Keeps each thread and address apart. `span` is the time that the profile covers, on the
/// recording's clock, if not all of it.
pub fn write(
    selected: &Selected,
    span: Option<(u64, u64)>,
    out: &mut impl Write,
) -> io::Result<()> {
    finish(build(selected, span), selected, out)
}

/// Like [`write`], but merged by line, and within the default limits of stores such as Pyroscope.
pub fn write_compact(
    selected: &Selected,
    span: Option<(u64, u64)>,
    out: &mut impl Write,
) -> io::Result<()> {
    finish(compact::compact(build(selected, span)), selected, out)
}

fn build(selected: &Selected, span: Option<(u64, u64)>) -> message::Profile {
    let Selected { recording, selection, .. } = *selected;
    let mut builder = Builder::default();
    builder.text("");
    // pprof takes the first mapping for the program's own.
    let executables = selected.rows().filter_map(|(row, stack)| {
        let mut modules = stack.iter().rev().map(|&location| &recording.location(location).module);
        Some((row.period, modules.find(|module| is_executable(module))?))
    });
    if let Some((_, main)) = executables.max_by_key(|(period, _)| *period) {
        builder.mapping(recording, main);
    }
    selected.rows().for_each(|(row, stack)| builder.sample(selected, stack, row));

    let unit = if selection.is_time { "nanoseconds" } else { "count" };
    let cost = builder.value_type(cost_name(recording, selection), unit);
    let (start, end) = span.unwrap_or_else(|| recording.about.span());
    let notices = analysis::Shown::of_stacks(selected).notices(recording);
    let is_wait = |&event: &usize| waits::Kind::is_wait(&recording.events()[event]);
    let period = match selection.events.iter().find(|event| !is_wait(event)) {
        Some(&event) if selection.has_waits(recording) => {
            recording.events()[event].attr.interval().unwrap_or(WAIT_INTERVAL)
        }
        Some(&event) => {
            mean_cost(&builder.message).or(recording.events()[event].attr.interval()).unwrap_or(1)
        }
        None => WAIT_INTERVAL,
    };
    message::Profile {
        sample_type: vec![builder.value_type("samples", "count"), cost],
        default_sample_type: cost.name,
        period_type: Some(cost),
        period: signed(period),
        time_nanos: signed(about::unix_nanoseconds(recording, start).unwrap_or(0)),
        duration_nanos: signed(recording.about.time_on(start, end)),
        comment: notices.iter().map(|notice| builder.text(&about::notice_line(notice))).collect(),
        string_table: builder.strings.values,
        ..builder.message
    }
}

fn finish(
    mut message: message::Profile,
    selected: &Selected,
    out: &mut impl Write,
) -> io::Result<()> {
    if selected.selection.has_waits(selected.recording) {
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
