//! The layout for people: perf's, and a table for `-b all`.

use std::io::{self, Write};
use std::time::Duration;

use capture::counters::{Programs, Subject, Value};
use perfdata::text::printable;

use super::fields;
use super::metrics::Style;
use super::rows::{Row, Run, mean_and_error, share};

const IDS_SHOWN: usize = 4;

pub struct Text {
    pub groups_digits: bool,
    pub as_table: bool,
}

impl Text {
    pub fn rows(&self, out: &mut Vec<u8>, rows: &[Row], time: Option<f64>) -> io::Result<()> {
        let time = time.map(|time| format!("{time:16.9} ")).unwrap_or_default();
        if self.as_table {
            return self.table(out, rows, &time);
        }
        let width = |length: fn(&Row) -> usize| rows.iter().map(length).max().unwrap_or(0);
        let names = width(|row| row.spec.name.len()).max(25);
        let units = width(|row| row.spec.unit.len()).max(4);
        let cgroups =
            width(|row| row.place.cgroup.as_ref().map_or(0, |name| printable(name).len()));
        for (index, row) in rows.iter().enumerate() {
            if let Some(program) =
                row.place.program.as_ref().filter(|_| row.event == Programs::RUNS)
            {
                let gap = if index > 0 && time.is_empty() { "\n" } else { "" };
                writeln!(out, "{gap}{time} {}", title(program))?;
            }
            let place = match (row.place.cpu, fields::thread(row)) {
                (Some(cpu), _) => format!("CPU{cpu:<7} "),
                (_, Some(thread)) => format!("{:>23} ", printable(&thread)),
                _ => String::new(),
            };
            let (count, unit) = (self.grouped(fields::count(row)), &row.spec.unit);
            let name = printable(&row.spec.name);
            let mut line = format!("{time}{place}{count:>18} {unit:<units$} {name:<names$}");
            if cgroups > 0 {
                line +=
                    &format!(" {:<cgroups$}", printable(row.place.cgroup.as_deref().unwrap_or("")));
            }
            writeln!(
                out,
                "{}",
                format!("{line}{:<36}{}", self.metric(row), doubts(row)).trim_end()
            )?;
        }
        Ok(())
    }

    fn metric(&self, row: &Row) -> String {
        let Some(metric) = row.metric else { return String::new() };
        let digits = self.grouped(metric.digits());
        let probes = row.basis.and_then(|basis| basis.probe_cost);
        let probes =
            probes.map(|cost| format!(", {} of it probes", self.grouped(format!("{cost:.0}"))));
        match metric.style {
            _ if row.basis.is_some() && row.event != Programs::RUNS => {
                let unit = if row.spec.attr.is_clock() || row.event == Programs::TIME {
                    "ns "
                } else {
                    ""
                };
                format!(" # {digits:>8} {unit}{}{}", metric.unit, probes.unwrap_or_default())
            }
            Style::Fine => format!(" # {digits:>8} {}", metric.unit),
            Style::Ratio => format!(" # {digits:>7}  {}", metric.unit),
            Style::Percent => format!(" # {digits:>7}% {}", metric.unit),
        }
    }

    /// A line for each program, the busiest first.
    fn table(&self, out: &mut Vec<u8>, rows: &[Row], time: &str) -> io::Result<()> {
        let mut programs: Vec<&[Row]> =
            rows.chunk_by(|one, other| one.place == other.place).collect();
        let busy = |rows: &[Row]| rows[Programs::TIME].value.number().unwrap_or(f64::MIN_POSITIVE);
        programs.sort_by(|one, other| busy(other).total_cmp(&busy(one)));
        let Some(first) = programs.first() else {
            return writeln!(out, "{time} No BPF program is loaded.");
        };

        let mut head =
            vec!["bpf-runs".to_owned(), "bpf-time (ns)".into(), "ns/run".into(), "probes".into()];
        for Row { spec, .. } in &first[Programs::TIME + 1..] {
            let unit =
                if spec.unit.is_empty() { String::new() } else { format!(" ({})", spec.unit) };
            head.extend([
                format!("{}{unit}", printable(&spec.name)),
                "per run".into(),
                "probes".into(),
            ]);
        }
        let mut lines = vec![(head, "program".to_owned())];
        for rows in programs {
            let mut cells = vec![self.cell(&rows[Programs::RUNS])];
            for row in &rows[Programs::TIME..] {
                let cost = row.metric.and(row.basis).and_then(|basis| basis.probe_cost);
                let small = [row.metric.map(|metric| metric.value), cost];
                let small = small
                    .map(|number| number.map_or("-".into(), |n| self.grouped(format!("{n:.1}"))));
                cells.extend([self.cell(row)].into_iter().chain(small));
            }
            lines.push((cells, rows[0].place.program.as_ref().map(title).unwrap_or_default()));
        }
        let widest =
            |column: usize| lines.iter().map(|line| line.0[column].len()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..lines[0].0.len()).map(widest).collect();
        for (cells, program) in &lines {
            let cells = cells.iter().zip(&widths).map(|(cell, &width)| format!("  {cell:>width$}"));
            writeln!(out, "{time}{}  {program}", cells.collect::<String>())?;
        }
        Ok(())
    }

    fn cell(&self, row: &Row) -> String {
        self.grouped(fields::count(row)) + &doubts(row).replace("  ", " ")
    }

    fn grouped(&self, number: String) -> String {
        let digits = number.bytes().take_while(u8::is_ascii_digit).count();
        let mut grouped = number;
        if self.groups_digits {
            (3..digits).step_by(3).for_each(|behind| grouped.insert(digits - behind, ','));
        }
        grouped
    }
}

fn title(program: &Subject) -> String {
    let name = if program.name.is_empty() { "(no name)".into() } else { printable(&program.name) };
    let which = match program.ids.len() {
        1 => format!("id {}", program.ids[0]),
        count if count <= IDS_SHOWN => format!("{count} copies, ids {}", fields::ids(program, " ")),
        count => format!("{count} copies"),
    };
    format!("{name} ({}, {which})", program.kind)
}

/// Whatever keeps a count from being exact.
fn doubts(row: &Row) -> String {
    let mut doubts = String::new();
    if let (Value::Counted(value), Some(error)) =
        (row.value, row.basis.and_then(|basis| basis.error))
    {
        doubts += &format!("  (estimate +- {:.1}%)", 100.0 * share(error, value));
    }
    if let Some(spread) = row.spread.filter(|&spread| spread > 0.0) {
        doubts += &format!("  ( +-{:6.2}% )", 100.0 * spread);
    }
    match row.basis.map_or(0, |basis| basis.dropped) {
        0 if row.coverage < 1.0 => doubts += &format!("  ({:.2}%)", 100.0 * row.coverage),
        0 => {}
        dropped => doubts += &format!("  ({:.2}%, {dropped} dropped)", 100.0 * row.coverage),
    }
    doubts
}

pub fn interval_heading(by_cpu: bool, by_thread: bool) -> String {
    let place = match (by_cpu, by_thread) {
        (true, _) => "CPU        ",
        (_, true) => "               comm-pid ",
        _ => "",
    };
    format!("#           time {place}            counts unit events")
}

/// `times` are the command's user and system time.
pub fn footer(out: &mut Vec<u8>, runs: &[Run], times: Option<[Duration; 2]>) -> io::Result<()> {
    let seconds: Vec<f64> = runs.iter().map(|run| run.elapsed.as_secs_f64()).collect();
    let (mean, error) = mean_and_error(&seconds);
    if runs.len() > 1 {
        // Three digits of the error.
        let decimals = (2.0 - error.max(1e-7).log10().floor()).max(0.0) as usize;
        let percent = 100.0 * share(error, mean);
        let elapsed = format!("{mean:18.decimals$} +- {error:.decimals$} seconds time elapsed");
        return writeln!(out, "\n{elapsed}  ( +-{percent:6.2}% )\n");
    }
    writeln!(out, "\n{mean:18.9} seconds time elapsed\n")?;
    if let Some([user, system]) = times.map(|times| times.map(|time| time.as_secs_f64())) {
        writeln!(out, "{user:18.9} seconds user\n{system:18.9} seconds sys\n")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_digits_are_grouped() {
        let text = super::Text { groups_digits: true, as_table: false };
        let grouped =
            ["123", "1234567.8912", "123456", "<not counted>"].map(|n| text.grouped(n.into()));
        assert_eq!(grouped, ["123", "1,234,567.8912", "123,456", "<not counted>"]);
    }
}
