//! Where the counts and the notices go, and in which format.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use capture::counters::Selection;
use capture::target::Scope;
use perfdata::extension::Notice;
use perfdata::text::printable;
use serde_json::json;

use super::args::Args;
use super::fields;
use super::plan::Plan;
use super::rows::{Row, Run};
use super::text::{self, Text};
use crate::destination::Destination;
use crate::{csv, output};

/// Intervals between headings.
const HEADING_EVERY: u32 = 25;

enum Format {
    Text(Text),
    Csv(String),
    Json,
}

pub struct Printer {
    format: Format,
    /// `None` is standard error.
    file: Option<File>,
    title: String,
    intervals: u32,
    told: Vec<Notice>,
}

impl Printer {
    pub fn new(args: &Args, plan: &Plan) -> anyhow::Result<Self> {
        let format = match &args.field_separator {
            Some(separator) => Format::Csv(separator.clone()),
            None if args.json_output => Format::Json,
            None => Format::Text(Text {
                groups_digits: !args.no_big_num && (args.big_num || locale_groups_digits()),
                as_table: plan.programs == Some(Selection::All),
            }),
        };
        let file = match args.output.as_deref() {
            Some(path) if path == Path::new("-") => Some(output::stdout()?),
            Some(path) => Some(create(path, args.append, !args.json_output)?),
            None => None,
        };
        Ok(Self { format, file, title: title(args, plan), intervals: 0, told: Vec::new() })
    }

    pub fn interval(&mut self, rows: &[Row], time: Duration) -> anyhow::Result<()> {
        let mut out = Vec::new();
        if let Format::Text(Text { as_table: false, .. }) = self.format
            && self.intervals.is_multiple_of(HEADING_EVERY)
        {
            let by_cpu = rows.iter().any(|row| row.place.cpu.is_some());
            let by_thread = rows.iter().any(|row| row.place.thread.is_some());
            writeln!(out, "{}", text::interval_heading(by_cpu, by_thread))?;
        }
        self.intervals += 1;
        self.rows(&mut out, rows, Some(time.as_nanos() as f64 / 1e9))?;
        self.write(&out)
    }

    /// `times` are the command's user and system time.
    pub fn summary(
        &mut self,
        rows: &[Row],
        runs: &[Run],
        times: Option<[Duration; 2]>,
    ) -> anyhow::Result<()> {
        let (mut out, is_text) = (Vec::new(), matches!(self.format, Format::Text(_)));
        if is_text {
            let count =
                if runs.len() > 1 { format!(" ({} runs)", runs.len()) } else { String::new() };
            writeln!(out, "\n Performance counter stats for {}{count}:\n", printable(&self.title))?;
        }
        self.rows(&mut out, rows, None)?;
        if is_text {
            text::footer(&mut out, runs, times)?;
        }
        self.write(&out)
    }

    fn rows(&self, out: &mut Vec<u8>, rows: &[Row], time: Option<f64>) -> io::Result<()> {
        let has_cgroups = rows.iter().any(|row| row.place.cgroup.is_some());
        match &self.format {
            Format::Text(text) => text.rows(out, rows, time),
            Format::Csv(separator) => (rows.iter()).try_for_each(|row| {
                writeln!(out, "{}", fields::csv(row, time, has_cgroups, separator))
            }),
            Format::Json => {
                rows.iter().try_for_each(|row| json_line(out, &fields::json(row, time)))
            }
        }
    }

    /// A file gets them in its own format, and the terminal gets its warnings too.
    pub fn tell(&mut self, notices: Vec<Notice>) -> anyhow::Result<()> {
        let mut out = Vec::new();
        for notice in notices {
            if self.told.contains(&notice) {
                continue;
            }
            let is_only_said = self.file.is_none() && matches!(self.format, Format::Text(_));
            match self.format {
                _ if is_only_said => {}
                Format::Json => json_line(&mut out, &json!({ "notice": notice }))?,
                _ => {
                    let kind = if notice.warning { "warning" } else { "note" };
                    writeln!(out, "# {kind}: {}", printable(&notice.text))?;
                }
            }
            if notice.warning && (is_only_said || self.file.is_some()) {
                output::warn(&notice.text);
            } else if is_only_said {
                output::note(&notice.text);
            }
            self.told.push(notice);
        }
        if let Format::Csv(separator) = &self.format {
            out = csv::loose_lines(&out, Some(separator));
        }
        self.write(&out)
    }

    fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        match &mut self.file {
            Some(file) => file.write_all(bytes),
            None => io::stderr().write_all(bytes),
        }
        .context("cannot write the counts")
    }
}

fn json_line(out: &mut Vec<u8>, value: &impl serde::Serialize) -> io::Result<()> {
    output::write_json(&mut *out, value)?;
    writeln!(out)
}

/// Readers of perf's files skip its two first lines.
fn create(path: &Path, append: bool, with_date: bool) -> anyhow::Result<File> {
    let mut file = Destination::of_log(path)?.open_in_place(append)?;
    if with_date {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        writeln!(file, "# started on {}\n", crate::report::header::utc(now))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(file)
}

fn locale_groups_digits() -> bool {
    let set = |name| std::env::var(name).ok().filter(|locale| !locale.is_empty());
    let locale = ["LC_ALL", "LC_NUMERIC", "LANG"].into_iter().find_map(set);
    locale.is_some_and(|locale| !matches!(locale.split('.').next(), Some("C" | "POSIX")))
}

fn title(args: &Args, plan: &Plan) -> String {
    let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    match (&plan.scope, &args.target.cpu) {
        _ if plan.programs.is_some() => {
            format!("'BPF program(s) {}'", args.bpf_prog.concat().join(","))
        }
        _ if args.user.uid.is_some() => format!("user id '{}'", list(args.user.uid.as_slice())),
        (Some(Scope::Processes(pids)), _) => format!("process id '{}'", list(pids)),
        (Some(Scope::Threads(tids)), _) => format!("thread id '{}'", list(tids)),
        (Some(_), Some(cpus)) => format!("'CPU(s) {cpus}'"),
        (Some(_), None) => "'system wide'".to_owned(),
        (None, _) => {
            let words: Vec<_> =
                args.target.command.iter().map(|word| word.to_string_lossy()).collect();
            format!("'{}'", words.join(" "))
        }
    }
}
