//! `bench --count`: one pass with counters, which gives instructions and no time.

use std::io::{self, Write};
use std::path::Path;

use analysis::diff::{LineCost, ProgramLines};
use analysis::text::printable;
use analysis::{Notice, NoticeCode};
use anyhow::{Result, bail};
use capture::bench::{Bench, Census, Differences, Hook};
use capture::count::Counting;
use serde_json::{Value, json};
use symbols::bpf::BpfImages;

use super::profile::Recordings;
use super::{json, outcome, text};

const LINES: usize = 10;

pub struct Counted {
    pcap: String,
    hook: Hook,
    census: Census,
    /// One, or the old and the new.
    sides: Vec<Side>,
    differences: Differences,
    pub notices: Vec<Notice>,
}

struct Side {
    object: String,
    program: String,
    /// With their packets, the most frequent first.
    verdicts: Vec<(String, u64)>,
    lines: ProgramLines,
}

pub fn run(mut bench: Bench, pcap: &Path) -> Result<(Counted, Recordings)> {
    let mut countings: Vec<_> = bench.tallies().iter().map(|_| Counting::default()).collect();
    let load = |(side, counting): (usize, &mut Counting)| {
        bench.load_through(side, |request| counting.answer(request))
    };
    let objects = countings.iter_mut().enumerate().map(load).collect::<Result<_, _>>()?;
    let differences = bench.run_once(objects)?;

    let mut recordings = Vec::new();
    for (side, counting) in countings.iter().enumerate() {
        let mut counts = counting.counts();
        // Counts are all that was asked for, and a gate would take the lack of some for a gain.
        if let Some(notice) = counts.notices.iter().find(|it| it.warning) {
            bail!("{}", notice.text);
        }
        BpfImages::complete(&mut counts.recording, &[bench.subject(side).file.path().into()]);
        recordings.push(counts.recording);
    }
    let recordings = Recordings::of_counts(&recordings)?;
    let side = |(index, lines)| {
        let (subject, tally) = (bench.subject(index), bench.tallies()[index]);
        let mut verdicts: Vec<_> =
            tally.verdicts.iter().map(|it| (it.name.clone(), it.packets)).collect();
        verdicts.sort_by_key(|it| std::cmp::Reverse(it.1));
        let object = subject.file.path().display().to_string();
        Side { object, program: subject.program.clone(), verdicts, lines }
    };
    let counted = Counted {
        pcap: pcap.display().to_string(),
        hook: bench.hook(),
        census: bench.census(),
        sides: recordings.lines()?.into_iter().enumerate().map(side).collect(),
        notices: outcome::notices(&bench, &differences),
        differences,
    };
    Ok((counted, recordings))
}

impl Counted {
    fn per_packet(&self, instructions: u64) -> f64 {
        instructions as f64 / self.census.run.max(1) as f64
    }

    /// In percent.
    fn change(&self) -> Option<f64> {
        let [old, new] = &self.sides[..] else { return None };
        let [old, new] = [old, new].map(|side| i128::from(side.lines.total.period));
        Some((100 * (new - old)) as f64 / old.max(1) as f64)
    }

    pub fn judge(&mut self, limit: f64) {
        if let Some(change) = self.change().filter(|&change| change > limit) {
            let text =
                format!("the instructions grew by {change:.2}%, above the limit of {limit}%");
            self.notices.push(Notice::warning(NoticeCode::DiffRegression, text));
        }
    }

    /// The old and the new line with their instructions, the largest change first.
    fn changed_lines(&self) -> Vec<([Option<&LineCost>; 2], [u64; 2])> {
        let [old, new] = &self.sides[..] else { return Vec::new() };
        let pairs = old.lines.pairs(&new.lines).into_iter();
        let counted = pairs.map(|it| (it, it.map(|line| line.map_or(0, |line| line.cost.period))));
        let mut changed: Vec<_> = counted.filter(|(_, [old, new])| old != new).collect();
        changed.sort_by_key(|&(_, [old, new])| std::cmp::Reverse(old.abs_diff(new)));
        changed
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "# {}: {}, counted", printable(&self.pcap), text::packets(&self.census))?;
        for (label, side) in text::labels(self.sides.len()).iter().zip(&self.sides) {
            let (program, object) = (printable(&side.program), printable(&side.object));
            writeln!(
                out,
                "\n# {label}{program} ({}) in {object}\n# Packets  Verdict",
                text::kind(self.hook)
            )?;
            side.verdicts
                .iter()
                .try_for_each(|(name, packets)| writeln!(out, "{packets:9}  {name}"))?;
            let total = side.lines.total.period;
            writeln!(out, "{total} instructions, {:.1} a packet", self.per_packet(total))?;
        }
        let Some(change) = self.change() else { return self.write_hottest(&self.sides[0], out) };
        writeln!(out, "\nChange: {change:+.2}%")?;
        for (index, (lines, counts)) in self.changed_lines().into_iter().take(LINES).enumerate() {
            if index == 0 {
                writeln!(
                    out,
                    "\n#     Old      New    Delta  Lines that changed, in instructions a packet"
                )?;
            }
            let [old, new] = counts.map(|it| self.per_packet(it));
            writeln!(out, "{old:9.2} {new:8.2} {:+8.2}  {}", new - old, text::changed_line(lines))?;
        }
        text::differences(&self.differences, out)
    }

    fn write_hottest(&self, side: &Side, out: &mut dyn Write) -> io::Result<()> {
        for (index, line) in side.lines.hottest().into_iter().take(LINES).enumerate() {
            if index == 0 {
                writeln!(out, "\n#   Share  Instructions         Hits  Hottest lines")?;
            }
            let (share, count) = (line.cost.percent_of(side.lines.total), line.cost.period);
            let hits = line.counts.as_ref().map(|it| it.hits.to_string()).unwrap_or_default();
            writeln!(out, "{share:8.1}% {count:13} {hits:>12}  {}", text::describe(line, ""))?;
        }
        Ok(())
    }

    pub fn document(&self) -> Value {
        let line = |it: &LineCost| {
            json!({
                "file": it.line.file,
                "line": it.line.number,
                "text": it.line.text.as_deref(),
                "instructions": it.cost.period,
                "hits": it.counts.as_ref().map(|it| it.hits),
            })
        };
        let side = |side: &Side| {
            json!({
                "object": side.object,
                "program": side.program,
                "verdicts": Value::from_iter(side.verdicts.iter().cloned()),
                "instructions": side.lines.total.period,
                "instructions_per_run": self.per_packet(side.lines.total.period),
                "lines": Value::from_iter(side.lines.hottest().into_iter().map(line)),
            })
        };
        let body = match &self.sides[..] {
            [old, new] => {
                let lines = self.changed_lines().into_iter();
                let lines = lines
                    .map(|([old, new], _)| json!({"old": old.map(line), "new": new.map(line)}));
                let change = json!({"percent": self.change()});
                let sides = json!({"old": side(old), "new": side(new), "change": change, "lines": Value::from_iter(lines)});
                json::joined([sides, json::differences(&self.differences)])
            }
            sides => side(&sides[0]),
        };
        let head = json::head(&self.pcap, self.hook, &self.census);
        json::joined([head, body, json!({"notices": self.notices})])
    }
}
