//! `perfbee list`.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use capture::event::catalog::{self, Class, Named};
use capture::event::glob;
use perfdata::text::printable;
use serde::Serialize;

use crate::values::text;
use crate::{events, output};

const EXAMPLE: &str = "\
Examples:
  perfbee list
  perfbee list sw 'sched:*'
  perfbee list usdt:/usr/bin/python3";

/// List the events that -e takes
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Print a JSON array, with perf's fields
    #[arg(short, long)]
    json: bool,

    /// hw, sw, cache, pmu, tracepoint, a part of a name, a pattern with * and ?, or usdt:PATH
    #[arg(value_name = "WHAT")]
    wanted: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Row<'a> {
    unit: &'a str,
    event_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_alias: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scale_unit: Option<&'a str>,
    event_type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    public_description: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'a str>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let everything = ["*".to_owned()];
    let mut found: Vec<Named> = Vec::new();
    for word in if args.wanted.is_empty() { &everything } else { &args.wanted[..] } {
        let mut more = find(text::trim(word))?;
        more.retain(|new| !found.iter().any(|old| old.name == new.name));
        found.extend(more);
    }
    let mut out = BufWriter::new(output::stdout()?);
    if args.json {
        output::write_json(&mut out, &found.iter().map(row).collect::<Vec<_>>())?;
        writeln!(out)?;
    } else {
        for event in &found {
            let alias = event.alias.map(|alias| format!(" OR {alias}")).unwrap_or_default();
            let names = format!("{}{alias}", printable(&event.name));
            writeln!(out, "  {names:<50} [{}]", label(event.class))?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn find(word: &str) -> Result<Vec<Named>> {
    if let Some(rest) = word.strip_prefix("usdt:") {
        let (path, pattern) = rest.split_once(':').unwrap_or((rest, "*"));
        return markers(path, pattern);
    }
    if word.contains('/') && Path::new(word).is_file() {
        return markers(word, "*");
    }
    let classes: &[Class] = match word {
        "hw" | "hardware" => &[Class::Hardware],
        "sw" | "software" => &[Class::Software, Class::Time],
        "tool" => &[Class::Time],
        "cache" | "hwcache" => &[Class::Cache],
        "pmu" => &[Class::Pmu],
        "tracepoint" => return Ok(catalog::tracepoints()?),
        "sdt" | "usdt" => bail!("name the binary whose probes to list: `perfbee list usdt:PATH`"),
        "metric" | "metricgroup" => bail!("perfbee has no metrics; `stat` derives the usual ones"),
        _ => return matching(word),
    };
    let mut found = catalog::counters();
    found.retain(|event| classes.contains(&event.class) && event.is_supported());
    if found.is_empty() {
        output::note(format!("this machine has no `{word}` events"));
    }
    Ok(found)
}

/// As in perf, a pattern with a colon is a whole tracepoint, and any other is a part of a name.
fn matching(word: &str) -> Result<Vec<Named>> {
    let mut all = catalog::counters();
    match catalog::tracepoints() {
        Ok(tracepoints) => all.extend(tracepoints),
        Err(error) if word.contains(':') => return Err(error.into()),
        Err(error) => output::note(error),
    }
    let pattern = if word.contains(':') { word.to_owned() } else { format!("*{word}*") };
    let pattern = pattern.to_lowercase();
    let fits = |name: &str| glob(&pattern, &name.to_lowercase());
    all.retain(|event| fits(&event.name) || event.alias.is_some_and(fits));
    let is_known = !all.is_empty();
    all.retain(Named::is_supported);
    if all.is_empty() {
        let similar = if is_known { String::new() } else { events::nearest(word) };
        output::note(format!("this machine has no event like `{word}`{similar}"));
    }
    Ok(all)
}

fn markers(path: &str, pattern: &str) -> Result<Vec<Named>> {
    let markers =
        events::markers_in(path.as_ref()).with_context(|| format!("cannot use {path}"))?;
    let mut found = Vec::new();
    for marker in markers {
        let full = format!("{}.{}", marker.provider, marker.name);
        if glob(pattern, &marker.name) || glob(pattern, &full) {
            let named = Named::new(Class::Marker, format!("usdt:{path}:{full}"), "uprobe");
            let description = Some(marker.arguments).filter(|it| !it.is_empty());
            found.push(Named { description, ..named });
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found.dedup_by(|a, b| a.name == b.name);
    if found.is_empty() {
        let like = if pattern == "*" { String::new() } else { format!(" like `{pattern}`") };
        output::note(format!("{path} has no USDT markers{like}"));
    }
    Ok(found)
}

fn row(event: &Named) -> Row<'_> {
    Row {
        unit: &event.unit,
        event_name: &event.name,
        event_alias: event.alias,
        scale_unit: event.scale_unit.as_deref(),
        event_type: label(event.class),
        public_description: event.description.as_deref(),
        encoding: event.encoding.as_deref(),
    }
}

fn label(class: Class) -> &'static str {
    match class {
        Class::Hardware => "Hardware event",
        Class::Software => "Software event",
        Class::Time => "Tool event",
        Class::Cache => "Hardware cache event",
        Class::Pmu => "Kernel PMU event",
        Class::Tracepoint => "Tracepoint event",
        Class::Marker => "SDT event",
    }
}
