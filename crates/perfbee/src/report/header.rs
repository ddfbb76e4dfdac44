//! `--header` and `--stats`: what a recording says of itself.

use std::io::{self, Write};

use analysis::text::printable;
use analysis::{Recording, Replay, slot};
use anyhow::Result;
use perfdata::attr::flag;
use perfdata::record::kind;
use serde_json::{Value, json};

use crate::input;

/// The facts that the recording has, under perf's names.
pub fn facts(recording: &Recording) -> Vec<(&'static str, Value)> {
    let features = &recording.about.header.features;
    let seconds = |nanoseconds: u64| json!((nanoseconds / 1000) as f64 / 1e6);
    let span = features.sample_time.or(recording.about.sample_span());
    let facts = [
        ("hostname", json!(features.hostname)),
        ("os release", json!(features.os_release)),
        ("perf version", json!(features.version)),
        ("arch", json!(features.arch)),
        ("nrcpus online", json!(features.cpus.map(|cpus| cpus.online))),
        ("nrcpus avail", json!(features.cpus.map(|cpus| cpus.available))),
        ("cpudesc", json!(features.cpu_description)),
        ("cpuid", json!(features.cpu_id)),
        ("total memory", json!(features.total_memory_kb.map(|kb| format!("{kb} kB")))),
        ("cmdline", json!(Some(features.command_line.join(" ")).filter(|line| !line.is_empty()))),
        ("privilege", json!(recording.about.session.as_ref().map(|session| session.privilege))),
        ("clockid", json!(features.clock.map(|clock| clock.clockid))),
        ("captured on", json!(features.clock.map(|clock| utc(clock.unix_ns / 1_000_000_000)))),
        ("compression level", json!(features.compression)),
        ("time of first sample", json!(span.map(|span| seconds(span.0)))),
        ("time of last sample", json!(span.map(|span| seconds(span.1)))),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

pub fn write_header(out: &mut impl Write, recording: &Recording) -> io::Result<()> {
    writeln!(out, "# ========")?;
    for (name, value) in facts(recording) {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        writeln!(out, "# {name} : {}", printable(&text))?;
    }
    for event in recording.events() {
        let (name, attr) = (printable(&event.name), &event.attr);
        let rate = if attr.has(flag::FREQ) { "sample_freq" } else { "sample_period" };
        writeln!(
            out,
            "# event : name = {name}, type = {}, config = {:#x}, {rate} = {}, sample_type = {:#x}",
            attr.kind, attr.config, attr.sample_period, attr.sample_type
        )?;
    }
    for notice in analysis::notices(recording).iter().filter(|it| analysis::is_for_header(it)) {
        writeln!(out, "# note : {}", printable(&notice.text))?;
    }
    writeln!(out, "# ========")
}

/// Reads the whole recording, and returns the number of samples of each event.
pub fn count_samples(replay: &mut Replay) -> Result<Vec<u64>> {
    let mut samples = Vec::new();
    replay.set_leaves_only(true);
    input::run(replay, |replay| replay.step(|_, sample| *slot(&mut samples, sample.event) += 1))?;
    samples.resize(replay.recording().events().len(), 0);
    Ok(samples)
}

pub fn records(recording: &Recording) -> impl Iterator<Item = (String, u64)> {
    let name =
        |number| kind::name(number).map_or_else(|| format!("UNKNOWN_{number}"), str::to_owned);
    recording.about.summary.records.iter().map(move |(&number, &count)| (name(number), count))
}

pub fn write_stats(out: &mut impl Write, recording: &Recording, samples: &[u64]) -> io::Result<()> {
    let total: u64 = recording.about.summary.records.values().sum();
    writeln!(out, "\nAggregated stats:\n{:>16} events: {total:10}", "TOTAL")?;
    for (name, count) in records(recording) {
        let percent = 100.0 * count as f64 / total as f64;
        writeln!(out, "{name:>16} events: {count:10}  ({percent:4.1}%)")?;
    }
    for (event, count) in recording.events().iter().zip(samples).filter(|(_, count)| **count > 0) {
        writeln!(out, "{} stats:\n{:>16} events: {count:10}", printable(&event.name), "SAMPLE")?;
    }
    Ok(())
}

pub fn utc(unix_seconds: u64) -> String {
    let is_leap = |year: u64| {
        year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400))
    };
    let (mut days, second) = (unix_seconds / 86_400, unix_seconds % 86_400);
    let (mut year, mut month) = (1970, 1);
    loop {
        let length = match month {
            2 => 28 + u64::from(is_leap(year)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        let Some(later) = days.checked_sub(length) else { break };
        (days, year, month) = (later, year + month / 12, month % 12 + 1);
    }
    let (hour, minute) = (second / 3600, second / 60 % 60);
    format!("{year}-{month:02}-{:02} {hour:02}:{minute:02}:{:02} UTC", days + 1, second % 60)
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates_know_leap_years() {
        assert_eq!(super::utc(0), "1970-01-01 00:00:00 UTC");
        assert_eq!(super::utc(1_709_251_199), "2024-02-29 23:59:59 UTC");
        assert_eq!(super::utc(1_735_689_600), "2025-01-01 00:00:00 UTC");
    }
}
