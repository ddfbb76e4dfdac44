//! What a test's perf.data holds.

use std::collections::BTreeMap;
use std::fs::File;

use perfdata::extension::{BpfProgram, BpfRecord, BpfStats, BpfTotals, Notice};
use perfdata::{Extension, Reader, Record};
use serde_json::Value;

use crate::support::{Scratch, wait_until};

#[derive(Default)]
pub struct Recorded {
    pub programs: BTreeMap<u32, BpfProgram>,
    /// Those that are not programs.
    pub records: Vec<BpfRecord>,
    pub notices: Vec<Notice>,
    /// The name and the address of each piece of code that the kernel made.
    pub symbols: Vec<(String, u64)>,
}

impl Recorded {
    pub fn read(scratch: &Scratch) -> Self {
        let mut reader = Reader::file(File::open(scratch.path("perf.data")).unwrap()).unwrap();
        let mut found = Self::default();
        while let Some(batch) = reader.next_batch() {
            for record in batch.records() {
                if let Ok(Record::Ksymbol(symbol)) = Record::parse(record.raw) {
                    found
                        .symbols
                        .push((String::from_utf8_lossy(symbol.name).into(), symbol.address));
                }
            }
            for extension in batch.extensions {
                match extension {
                    Extension::Bpf(BpfRecord::Program(program)) => {
                        found.programs.insert(program.id, *program);
                    }
                    Extension::Bpf(record) => found.records.push(record),
                    Extension::Notice(notice) => found.notices.push(notice),
                    _ => {}
                }
            }
        }
        found
    }

    /// Reads a recording that is under way until it `has` something.
    #[track_caller]
    pub fn wait(scratch: &Scratch, what: &str, has: impl Fn(&Self) -> bool) {
        wait_until(what, || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            has(&Self::read(scratch))
        });
    }

    pub fn notice(&self, code: &str) -> Option<&Notice> {
        self.notices.iter().find(|notice| notice.code.to_string() == code)
    }

    pub fn attachments(&self, id: u32) -> Vec<String> {
        let of_it = self.records.iter().filter_map(|record| match record {
            BpfRecord::Attachment(found) if found.program == id => Some(found.to_string()),
            _ => None,
        });
        of_it.collect()
    }

    pub fn stats(&self, id: u32) -> BpfStats {
        let last = self.records.iter().rev().find_map(|record| match record {
            BpfRecord::Stats(all) => all.iter().find(|stats| stats.program == id),
            _ => None,
        });
        *last.expect("every program has statistics")
    }

    pub fn totals(&self) -> BpfTotals {
        let totals = self.records.iter().find_map(|record| match record {
            BpfRecord::Totals(totals) => Some(*totals),
            _ => None,
        });
        totals.expect("a closed recording has totals")
    }
}

/// A sample that was taken in a BPF program's own code.
#[derive(Debug)]
pub struct Hit {
    pub time: u64,
    pub id: Option<u32>,
    pub program: String,
    pub symbol: String,
    /// The text of its line, or nothing.
    pub source: String,
    pub caller: String,
}

pub fn hits(scratch: &Scratch) -> Vec<Hit> {
    hits_in(&scratch.ok(&["script", "--json"]).stdout)
}

pub fn hits_in(json_lines: &str) -> Vec<Hit> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let hit = |line: &str| {
        let sample: Value = serde_json::from_str(line).unwrap();
        let leaf = &sample["stack"][0];
        text(&leaf["symbol"]).starts_with("bpf_prog_").then(|| Hit {
            time: sample["time"].as_u64().unwrap(),
            id: leaf["prog_id"].as_u64().map(|id| id as u32),
            program: text(&leaf["prog"]),
            symbol: text(&leaf["symbol"]),
            source: text(&leaf["source"]),
            caller: text(&sample["stack"][1]["symbol"]),
        })
    };
    json_lines.lines().filter(|line| line.contains("bpf_prog_")).filter_map(hit).collect()
}

/// The program has samples, each with a line, and most are on the line that has this `text`.
#[track_caller]
pub fn assert_hot_line(hits: &[Hit], id: u32, text: &str) {
    let own: Vec<_> = hits.iter().filter(|hit| hit.id == Some(id)).collect();
    assert!(own.iter().all(|hit| !hit.source.is_empty()), "{own:?}");
    let hot = own.iter().filter(|hit| hit.source.contains(text)).count();
    assert!(hot * 2 > own.len(), "{hot} of program {id}'s samples are on {text:?}: {own:?}");
}
