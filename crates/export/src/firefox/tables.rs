//! One thread's tables, as columns. Times are milliseconds since the profile's start.

use analysis::Numbering;
use analysis::tree::{Category, Trie};
use serde::Serialize;
use serde_json::{Value, json};

use super::meta::Weights;

/// A function of the profiler's `funcTable`. Text is an index into the track's strings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Func {
    name: u32,
    resource: Option<u32>,
    file: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    function: u32,
    category: u8,
    line: Option<u32>,
}

pub struct FrameText<'a> {
    pub name: &'a str,
    pub module: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub category: Category,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Samples {
    length: usize,
    weight_type: &'static str,
    stack: Vec<Option<u32>>,
    time_deltas: Vec<f64>,
    #[serde(rename = "threadCPUDelta", skip_serializing_if = "Option::is_none")]
    cpu_delta: Option<Vec<u64>>,
    /// `None` stands for all ones.
    weight: Option<Vec<f64>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Markers {
    length: usize,
    name: Vec<u32>,
    category: Vec<u8>,
    phase: Vec<u8>,
    start_time: Vec<f64>,
    end_time: Vec<f64>,
    data: Vec<MarkerData>,
}

#[derive(Serialize)]
#[serde(tag = "type")]
pub enum MarkerData {
    Wait { cause: Cause },
    Notice { text: String },
    Span { id: usize, records_lost: bool },
    Container { cgroup: String, container_id: Option<String>, pod_uid: Option<String> },
}

#[derive(Serialize)]
pub struct Cause {
    pub stack: Option<u32>,
}

#[derive(Default)]
pub struct Tables {
    strings: Numbering<String>,
    resources: Numbering<u32>,
    functions: Numbering<Func>,
    frames: Numbering<Frame>,
    stacks: Trie,
    /// Time, stack and weight.
    samples: Vec<(f64, Option<u32>, f64)>,
    markers: Markers,
}

/// The long columns are typed, since a `Value` for each of their entries would be slow.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Thread {
    #[serde(flatten)]
    identity: Value,
    #[serde(flatten)]
    short_tables: Value,
    string_array: Vec<String>,
    stack_table: Stacks,
    samples: Samples,
    markers: Markers,
}

#[derive(Serialize)]
struct Stacks {
    length: usize,
    prefix: Vec<Option<u32>>,
    frame: Vec<u32>,
}

impl Tables {
    pub fn frame(&mut self, text: &FrameText) -> u32 {
        let module = (!text.module.is_empty()).then(|| self.strings.index_of(text.module));
        let function = Func {
            name: self.strings.index_of(text.name),
            resource: module.map(|module| self.resources.index_of(&module)),
            file: text.file.map(|file| self.strings.index_of(file)),
        };
        let function = self.functions.index_of(&function);
        self.frames.index_of(&Frame { function, category: text.category as u8, line: text.line })
    }

    pub fn stack(&mut self, caller: Option<u32>, frame: u32) -> u32 {
        self.stacks.child(caller.unwrap_or(Trie::NONE), frame)
    }

    pub fn add_sample(&mut self, time: f64, stack: Option<u32>, weight: f64) {
        self.samples.push((time, stack, weight));
    }

    pub fn add_marker(
        &mut self,
        name: &str,
        category: Category,
        span: (f64, f64),
        data: MarkerData,
    ) {
        const INTERVAL: u8 = 1;
        let markers = &mut self.markers;
        markers.length += 1;
        markers.name.push(self.strings.index_of(name));
        markers.category.push(category as u8);
        markers.phase.push(INTERVAL);
        markers.start_time.push(span.0);
        markers.end_time.push(span.1);
        markers.data.push(data);
    }

    pub fn finish(mut self, identity: Value, weights: &Weights) -> Thread {
        // A wait is written when it ends, so its start comes late.
        self.samples.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut before = 0.0;
        let is_weighted = self.samples.iter().any(|sample| sample.2 != 1.0);
        let stacks = &self.stacks.nodes;
        Thread {
            identity,
            short_tables: self.short_tables(),
            stack_table: Stacks {
                length: stacks.len(),
                prefix: column(stacks, |stack| Some(stack.parent).filter(|&it| it != Trie::NONE)),
                frame: column(stacks, |stack| stack.frame),
            },
            samples: Samples {
                length: self.samples.len(),
                weight_type: weights.kind,
                time_deltas: column(&self.samples, |sample| {
                    // Whole microseconds keep the numbers short.
                    let now = (sample.0 * 1e3).round();
                    (now - std::mem::replace(&mut before, now)) / 1e3
                }),
                cpu_delta: (weights.cpu_unit.is_some()).then(|| {
                    column(&self.samples, |sample| (sample.2 * weights.period).round() as u64)
                }),
                stack: column(&self.samples, |sample| sample.1),
                weight: is_weighted.then(|| column(&self.samples, |sample| sample.2)),
            },
            string_array: self.strings.values,
            markers: self.markers,
        }
    }

    fn short_tables(&self) -> Value {
        const UNKNOWN_RESOURCE_TYPE: u8 = 0;
        let (frames, functions) = (&self.frames.values, &self.functions.values);
        let resources = &self.resources.values;
        json!({
            "frameTable": {
                "length": frames.len(),
                "func": column(frames, |frame| frame.function),
                "category": column(frames, |frame| frame.category),
                "line": column(frames, |frame| frame.line),
                "address": column(frames, |_| -1),
                "inlineDepth": column(frames, |_| 0),
                "subcategory": column(frames, |_| 0),
                "innerWindowID": column(frames, |_| 0),
                "nativeSymbol": column(frames, |_| ()),
                "column": column(frames, |_| ()),
            },
            "funcTable": {
                "length": functions.len(),
                "name": column(functions, |function| function.name),
                "resource": column(functions, |function| function.resource.map_or(-1, i64::from)),
                "fileName": column(functions, |function| function.file),
                "isJS": column(functions, |_| false),
                "relevantForJS": column(functions, |_| false),
                "lineNumber": column(functions, |_| ()),
                "columnNumber": column(functions, |_| ()),
            },
            "resourceTable": {
                "length": resources.len(),
                "name": resources,
                "type": column(resources, |_| UNKNOWN_RESOURCE_TYPE),
                "lib": column(resources, |_| ()),
                "host": column(resources, |_| ()),
            },
            "nativeSymbols": {"length": 0, "address": [], "functionSize": [], "libIndex": [], "name": []},
        })
    }
}

fn column<Row, Cell>(rows: &[Row], cell: impl FnMut(&Row) -> Cell) -> Vec<Cell> {
    rows.iter().map(cell).collect()
}
