//! Runs `report --json` and `annotate --json`, and finds values in what they print.

use serde_json::Value;

use super::Scratch;

/// What `annotate --json` says of the first event, and its notices.
pub fn annotations(scratch: &Scratch, args: &[&str]) -> (Vec<Value>, Vec<Value>) {
    let json = scratch.ok(&[&["annotate", "--json"], args].concat()).json();
    (list(&json["events"][0]["annotations"]), list(&json["notices"]))
}

/// The same for `report --json --sort KEYS`.
pub fn rows(scratch: &Scratch, keys: &str, args: &[&str]) -> (Vec<Value>, Vec<Value>) {
    let json = scratch.ok(&[&["report", "--json", "--sort", keys], args].concat()).json();
    (list(&json["events"][0]["rows"]), list(&json["notices"]))
}

#[track_caller]
pub fn list(value: &Value) -> Vec<Value> {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list")).clone()
}

/// The members of the list `field` of each value.
pub fn all(values: &[Value], field: &str) -> Vec<Value> {
    values.iter().flat_map(|value| list(&value[field])).collect()
}

pub fn lines(annotations: &[Value]) -> Vec<Value> {
    all(&all(annotations, "functions"), "lines")
}

#[track_caller]
pub fn with<'a>(values: &'a [Value], field: &str, wanted: impl Into<Value>) -> &'a Value {
    let wanted = wanted.into();
    let found = values.iter().find(|value| value[field] == wanted);
    found.unwrap_or_else(|| panic!("no {field} is {wanted} in {}", Value::from(values)))
}

pub fn samples<'a>(values: impl IntoIterator<Item = &'a Value>) -> u64 {
    values.into_iter().map(|value| value["samples"].as_u64().unwrap()).sum()
}

/// The rows of a list of `diff --json`.
pub fn with_verdict<'a>(diff: &'a Value, list: &str, verdict: &str) -> Vec<&'a Value> {
    diff[list].as_array().unwrap().iter().filter(|row| row["verdict"] == verdict).collect()
}
