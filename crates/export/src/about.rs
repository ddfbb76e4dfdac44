//! What every format says of the recording itself.

use analysis::Selection;
use analysis::text::printable;
use analysis::waits::View;
use analysis::{Container, Notice, Recording};

/// The recorded command, or else the recorder's whole command line.
pub fn title(recording: &Recording) -> String {
    let words = &recording.about.header.features.command_line;
    let start = words.iter().position(|word| word == "--").map_or(0, |dashes| dashes + 1);
    let Some((program, arguments)) = words[start..].split_first() else { return "Profile".into() };
    let program = program.rsplit('/').next().unwrap_or(program);
    let words: Vec<&str> = [program].into_iter().chain(arguments.iter().map(|a| &**a)).collect();
    printable(&words.join(" ")).into_owned()
}

pub fn unix_nanoseconds(recording: &Recording, time: u64) -> Option<u64> {
    let clock = recording.about.header.features.clock?;
    Some(clock.unix_ns.wrapping_add(time).wrapping_sub(clock.clock_ns))
}

/// The machine and the length of the recording.
pub fn facts(recording: &Recording) -> Vec<String> {
    let features = &recording.about.header.features;
    let (start, end) = recording.about.span();
    let facts = [
        features.hostname.clone(),
        features.os_release.as_ref().map(|release| format!("Linux {release}")),
        features.arch.clone(),
        (end > start)
            .then(|| format!("{} recorded", duration(recording.about.time_on(start, end)))),
    ];
    facts.iter().flatten().map(|fact| printable(fact).into_owned()).collect()
}

/// What follows a total, such as "on the CPU".
pub fn measure(selection: &Selection) -> String {
    match selection.view {
        Some(View::Cpu) => "on the CPU".into(),
        Some(View::OffCpu) => "off the CPU".into(),
        Some(View::Wall) => "of wall-clock time".into(),
        Some(View::CriticalPath) => "on the critical path".into(),
        None if selection.is_time => format!("of {}", printable(&selection.name)),
        None => printable(&selection.name).into_owned(),
    }
}

pub fn amount(selection: &Selection, period: u64) -> String {
    if selection.is_time { duration(period) } else { period.to_string() }
}

/// Such as "1.50 s on the CPU". It says so if filters left out part of the table.
pub fn total(selection: &Selection, period: u64) -> String {
    let (whole, all) = (amount(selection, period), amount(selection, selection.total.period));
    // Rounding each row moves the sum a little.
    let is_part = (period as f64) < 0.9999 * selection.total.period as f64;
    let filtered = if is_part { format!(", filtered from {all}") } else { String::new() };
    format!("{whole} {}{filtered}", measure(selection))
}

pub fn container(recording: &Recording, cgroup: u64) -> Container {
    recording.cgroup(cgroup).map(|path| Container::of(path)).unwrap_or_default()
}

pub fn duration(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    match units.into_iter().find(|&(scale, _)| nanoseconds as f64 >= scale) {
        Some((scale, unit)) => format!("{:.2} {unit}", nanoseconds as f64 / scale),
        None => format!("{nanoseconds} ns"),
    }
}

pub fn notice_line(notice: &Notice) -> String {
    format!("{}: {}", if notice.warning { "warning" } else { "note" }, printable(&notice.text))
}
