//! The lengths of spans and the causes of slow ones, as text and as JSON.

use std::io::{self, Write};

use analysis::Recording;
use analysis::path::{Excess, Latency, SlowSpan, Step};
use analysis::text::printable;
use export::duration;
use serde_json::{Value, json};

use super::text::{seconds, stack, thread_name};

const PERCENTILES: [(&str, &str, f64); 6] = [
    ("min", "min_ns", 0.0),
    ("p50", "p50_ns", 50.0),
    ("p90", "p90_ns", 90.0),
    ("p99", "p99_ns", 99.0),
    ("p99.9", "p999_ns", 99.9),
    ("max", "max_ns", 100.0),
];
const BAR_WIDTH: f64 = 40.0;

pub fn write(out: &mut impl Write, recording: &Recording, all: &[Latency<'_>]) -> io::Result<()> {
    for latency in all {
        let plural = if latency.count == 1 { "" } else { "s" };
        write!(out, "{}: {} span{plural}", printable(latency.name), latency.count)?;
        if latency.count > latency.kept as u64 {
            write!(out, ", of which the recording keeps {}", latency.kept)?;
        }
        writeln!(out, "\n")?;
        if latency.count > 0 {
            write_lengths(out, latency)?;
        }
        if !latency.slowest.is_empty() {
            write_slowest(out, recording, latency)?;
        }
        if latency.kept > 0 {
            write_excess(out, latency)?;
        }
    }
    match all.iter().flat_map(|it| &it.slowest).max_by_key(|it| it.span.length) {
        Some(SlowSpan { id, .. }) => {
            writeln!(out, "All of the slowest: perfbee report --view critical-path --span-id {id}")
        }
        None => Ok(()),
    }
}

fn write_lengths(out: &mut impl Write, latency: &Latency<'_>) -> io::Result<()> {
    let cell =
        |(name, _, percent)| Some(format!("{name} {}", duration(latency.percentile(percent)?)));
    writeln!(out, "  {}\n", Vec::from_iter(PERCENTILES.into_iter().filter_map(cell)).join("   "))?;
    let buckets = latency.histogram();
    let most = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(1);
    for bucket in buckets {
        let bar = "#".repeat((BAR_WIDTH * bucket.count as f64 / most as f64).ceil() as usize);
        let (from, to) = (duration(bucket.from), duration(bucket.from.saturating_mul(2)));
        writeln!(
            out,
            "{}",
            format!("{from:>11} to {to:>9} {:>9}  {bar}", bucket.count).trim_end()
        )?;
    }
    writeln!(out)
}

fn write_slowest(out: &mut impl Write, recording: &Recording, of: &Latency<'_>) -> io::Result<()> {
    let mut line = |[id, length, start, thread, most]: [&str; 5]| {
        writeln!(out, "{id:>9}  {length:>10}  {start:>15}  {thread:<23}  {most}")
    };
    line(["Id", "Length", "Start", "Thread", "Most of its critical path"])?;
    for SlowSpan { id, span, thread, has_loss, mostly } in &of.slowest {
        let most = mostly.map(|(thread, time)| {
            let percent = 100.0 * time as f64 / span.length as f64;
            format!("{percent:3.0}% {}", thread_name(recording.thread(thread)))
        });
        let most = most.unwrap_or_default() + if *has_loss { " (records lost)" } else { "" };
        let thread = thread_name(recording.thread(*thread));
        line([&id.to_string(), &duration(span.length), &seconds(span.start), &thread, &most])?;
    }
    writeln!(out)
}

fn write_excess(out: &mut impl Write, latency: &Latency<'_>) -> io::Result<()> {
    let [slow, typical] = latency.compared;
    if latency.excess.is_empty() {
        return writeln!(
            out,
            "No one place sets the slowest {slow} apart from the typical span.\n"
        );
    }
    match typical {
        0 => writeln!(out, "Where the slowest {slow} spend their time, for each span:\n")?,
        _ => writeln!(
            out,
            "Where the slowest {slow} spend time that typical spans do not, for each span:\n"
        )?,
    }
    writeln!(out, "{:>11}  {:>10}", "Slow", "Typical")?;
    for excess in &latency.excess {
        let usual = if typical == 0 { "-".into() } else { duration(excess.typical as u64) };
        let mut times = format!("{:>11}  {usual:>10}", duration(excess.slow as u64));
        for (index, Step { thread, state, functions }) in excess.chain.iter().enumerate() {
            let lead = if index == 0 { "" } else { "for " };
            let place = if functions.is_empty() {
                String::new()
            } else {
                format!(" in {}", stack(functions))
            };
            let (thread, state) = (printable(thread), printable(state));
            let that = if index == 0 { "" } else { ", which" };
            writeln!(
                out,
                "{:23}  {lead}{thread}{that} {state}{place}",
                std::mem::take(&mut times)
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub fn as_json(recording: &Recording, latency: &Latency<'_>) -> Value {
    let mut all = json!({"name": latency.name, "count": latency.count, "kept": latency.kept});
    all["mean_ns"] = json!(latency.mean());
    for (_, field, percent) in PERCENTILES {
        all[field] = json!(latency.percentile(percent));
    }
    let buckets = latency.histogram().into_iter();
    all["histogram"] = buckets
        .map(
            |it| json!({"from_ns": it.from, "to_ns": it.from.saturating_mul(2), "count": it.count}),
        )
        .collect();
    let slow_span = |SlowSpan { id, span, thread, has_loss, mostly }: &SlowSpan| {
        let mostly = mostly.map(|(thread, time)| {
            let thread = recording.thread(thread);
            json!({"pid": thread.pid, "tid": thread.tid, "comm": &*thread.comm, "time_ns": time})
        });
        json!({
            "id": id, "length_ns": span.length, "start_ns": span.start,
            "pid": span.pid, "tid": span.tid, "comm": &*recording.thread(*thread).comm,
            "records_lost": has_loss, "mostly": mostly,
        })
    };
    all["slowest"] = latency.slowest.iter().map(slow_span).collect();
    let [slow, typical] = latency.compared;
    all["compared"] = json!({"slow": slow, "typical": typical});
    let step = |Step { thread, state, functions }: &Step| {
        let functions = Vec::from_iter(functions.iter().map(|name| &**name));
        json!({"comm": &**thread, "state": &**state, "stack": functions})
    };
    let excess = |it: &Excess| {
        let usual = (typical > 0).then_some(it.typical.round() as u64);
        let chain = Vec::from_iter(it.chain.iter().map(step));
        json!({"slow_ns": it.slow.round() as u64, "typical_ns": usual, "chain": chain})
    };
    all["excess"] = latency.excess.iter().map(excess).collect();
    all
}
