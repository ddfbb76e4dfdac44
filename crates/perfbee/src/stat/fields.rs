//! CSV and JSON, with perf's columns and keys. What perf lacks comes after them.

use capture::counters::{Subject, Value};
use perfdata::text::printable;
use serde_json::{Map, json};

use super::rows::Row;
use crate::csv;

pub fn missing(value: Value) -> &'static str {
    if value == Value::Unsupported { "<not supported>" } else { "<not counted>" }
}

/// In the unit of its event, with as many decimals as perf gives it.
pub fn count(row: &Row) -> String {
    let decimals = if row.spec.scale.fract() == 0.0 { 0 } else { 2 };
    match row.value {
        Value::Counted(number) => format!("{:.decimals$}", number * row.spec.scale),
        other => missing(other).to_owned(),
    }
}

pub fn thread(row: &Row) -> Option<String> {
    row.place.thread.as_ref().map(|(tid, name)| format!("{name}-{tid}"))
}

pub fn ids(program: &Subject, separator: &str) -> String {
    program.ids.iter().map(u32::to_string).collect::<Vec<_>>().join(separator)
}

/// `has_cgroups` gives the column to a row without a cgroup too.
pub fn csv(row: &Row, time: Option<f64>, has_cgroups: bool, separator: &str) -> String {
    let name = |name: &str| csv::as_text(&printable(name)).into_owned();
    let mut fields = Vec::new();
    fields.extend(
        row.place.cpu.map(|cpu| format!("CPU{cpu}")).or_else(|| thread(row).as_deref().map(name)),
    );
    fields.extend([count(row), name(&row.spec.unit), name(&row.spec.name)]);
    fields.extend(has_cgroups.then(|| name(row.place.cgroup.as_deref().unwrap_or_default())));
    fields.extend(row.spread.map(|spread| format!("{:.2}%", 100.0 * spread)));
    fields.extend([row.running.to_string(), format!("{:.2}", 100.0 * row.coverage)]);
    let metric = row.metric.map(|metric| [metric.digits(), metric.unit.to_owned()]);
    fields.extend(metric.unwrap_or_default());
    if let (Some(program), Some(basis)) = (&row.place.program, row.basis) {
        let scaled = |number: Option<f64>, decimals: usize| {
            number.map(|number| format!("{number:.decimals$}")).unwrap_or_default()
        };
        fields.extend([name(&program.name), ids(program, " "), basis.method.name().to_owned()]);
        fields.push(scaled(basis.error.map(|error| error * row.spec.scale), 2));
        fields.extend([scaled(basis.probe_cost, 2), basis.dropped.to_string()]);
    }
    let time = time.map(|time| format!("{time:16.9}"));
    let fields = fields.iter().map(|field| quoted(field, separator));
    time.into_iter().chain(fields).collect::<Vec<_>>().join(separator)
}

fn quoted(field: &str, separator: &str) -> String {
    let field = printable(field);
    // A line that starts with `#` is a comment.
    if field.contains(separator) || field.contains('"') || field.starts_with('#') {
        format!("\"{}\"", field.replace('"', "\"\""))
    } else {
        field.into_owned()
    }
}

pub fn json(row: &Row, time: Option<f64>) -> Map<String, serde_json::Value> {
    let rounded = |number: f64, decimals: i32| {
        json!((number * 10_f64.powi(decimals)).round() / 10_f64.powi(decimals))
    };
    let value = match row.value {
        Value::Counted(number) => format!("{:.6}", number * row.spec.scale),
        other => missing(other).to_owned(),
    };
    let (program, basis) = (row.place.program.as_ref(), row.basis);
    let fields = [
        ("interval", time.map(|time| json!(time))),
        ("cpu", row.place.cpu.map(|cpu| json!(cpu.to_string()))),
        ("thread", thread(row).map(|thread| json!(thread))),
        ("counter-value", Some(json!(value))),
        ("unit", Some(json!(row.spec.unit))),
        ("event", Some(json!(row.spec.name))),
        ("cgroup", row.place.cgroup.as_ref().map(|cgroup| json!(cgroup))),
        ("variance", row.spread.map(|spread| rounded(100.0 * spread, 2))),
        ("event-runtime", Some(json!(row.running))),
        ("pcnt-running", Some(rounded(100.0 * row.coverage, 2))),
        ("metric-value", Some(rounded(row.metric.map_or(0.0, |metric| metric.value), 6))),
        ("metric-unit", Some(json!(row.metric.map_or("", |metric| metric.unit)))),
        ("prog", program.map(|program| json!(program.name))),
        ("prog-ids", program.map(|program| json!(program.ids))),
        ("prog-type", program.map(|program| json!(program.kind))),
        ("prog-tag", program.map(|program| json!(program.tag))),
        ("method", basis.map(|basis| json!(basis.method.name()))),
        (
            "error",
            basis.and_then(|basis| basis.error).map(|error| rounded(error * row.spec.scale, 6)),
        ),
        ("probe-cost", basis.and_then(|basis| basis.probe_cost).map(|cost| rounded(cost, 2))),
        ("dropped", basis.map(|basis| json!(basis.dropped))),
    ];
    fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

#[cfg(test)]
mod tests {
    use super::quoted;

    #[test]
    fn a_name_stays_one_field_on_one_line() {
        assert_eq!(quoted("a,\"b\"\n", ","), "\"a,\"\"b\"\"\\n\"");
        assert_eq!(quoted("a,b", ";"), "a,b");
        assert_eq!(quoted("#a", ","), "\"#a\"");
    }
}
