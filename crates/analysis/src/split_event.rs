//! Events that were split over the PMUs of a hybrid CPU, with one part for each kind of core.

use std::borrow::Cow;

use perfdata::Event;
use perfdata::attr::{flag, kind};
use perfdata::extension::RUNNABLE_EVENT;
use rustc_hash::FxHashMap;

/// How Intel's and Arm's PMUs for one kind of core are named.
const CORE_PMU_PREFIXES: [&str; 5] = ["cpu_", "armv7_", "armv8_", "armv9_", "apple_"];
/// The parts of an event agree in these. They need not in precision, which follows the core.
const LEVELS: u64 = flag::EXCLUDE_USER | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HOST;

/// The pieces of `cycles:u`, `cpu_core/cycles/u`, or an older perf's `cpu_core/cycles:u/`.
struct Name<'a> {
    pmu: Option<&'a str>,
    event: &'a str,
    modifiers: &'a str,
}

impl<'a> Name<'a> {
    fn parse(name: &'a str) -> Self {
        let mut pieces = name.splitn(3, '/');
        let (pmu, event, after) = match (pieces.next(), pieces.next(), pieces.next()) {
            (pmu, Some(event), Some(after)) => (pmu, event, after.trim_start_matches(':')),
            _ => (None, name, ""),
        };
        let (event, inside) = event.rsplit_once(':').unwrap_or((event, ""));
        let event = if event == "cpu-cycles" { "cycles" } else { event };
        Self { pmu, event, modifiers: if after.is_empty() { inside } else { after } }
    }

    /// In `cycles/period=9/`, what stands before the slash is no PMU.
    fn of_part(event: &'a Event) -> Self {
        let name = Self::parse(&event.name);
        let is_core = |pmu: &str| {
            CORE_PMU_PREFIXES.iter().any(|prefix| pmu.starts_with(prefix))
                || extended_type(event).is_some() && !name.event.contains('=')
        };
        match name.pmu {
            Some(pmu) if !is_core(pmu) => Self { pmu: None, event: &event.name, modifiers: "" },
            _ => name,
        }
    }
}

/// The PMU that the high half of a generic event's config names.
fn extended_type(event: &Event) -> Option<u32> {
    let is_generic = matches!(event.attr.kind, kind::HARDWARE | kind::CACHE);
    Some((event.attr.config >> 32) as u32).filter(|&pmu| is_generic && pmu != 0)
}

/// The PMU of the one kind of core that the event is for. Some versions of perf give each part
/// the name of the whole, and then only the PMU's number is known.
pub fn core_pmu(event: &Event) -> Option<Cow<'_, str>> {
    let kind = event.attr.kind;
    let number =
        extended_type(event).or((kind == kind::RAW || kind > kind::BREAKPOINT).then_some(kind));
    Name::of_part(event).pmu.map(Cow::from).or_else(|| Some(format!("type {}", number?).into()))
}

/// For each event, the index of the first part of its whole. Later events change no earlier entry.
pub fn first_parts(events: &[Event]) -> Vec<usize> {
    // An event may be given twice, as for two cgroups: each PMU's second part is of the second.
    let mut seen = FxHashMap::<_, usize>::default();
    let mut firsts = FxHashMap::default();
    let mut first_part = |index: usize| {
        let event = &events[index];
        let whole = (Name::of_part(event).event, event.attr.flags & LEVELS);
        let repeat = seen.entry((whole, core_pmu(event)?)).or_default();
        *repeat += 1;
        Some(*firsts.entry((whole, *repeat)).or_insert(index))
    };
    (0..events.len()).map(|index| first_part(index).unwrap_or(index)).collect()
}

/// `cycles:u` for `cpu_core/cycles/u`.
pub fn whole_name(part: &Event) -> String {
    match Name::of_part(part) {
        Name { pmu: None, .. } => part.name.clone(),
        Name { event, modifiers: "", .. } => event.to_owned(),
        Name { event, modifiers, .. } => format!("{event}:{modifiers}"),
    }
}

/// Whether `typed` is `name`, but for a PMU or modifiers that it leaves out.
pub fn answers_to(name: &str, typed: &str) -> bool {
    let (own, asked) = (Name::parse(name), Name::parse(typed));
    name.rsplit_once(':').is_some_and(|(bare, _)| bare == typed)
        || own.event == asked.event
            && asked.pmu.is_none_or(|pmu| own.pmu == Some(pmu))
            && (asked.modifiers.is_empty() || own.modifiers == asked.modifiers)
}

/// On any kind of core, whether as the generic event or by a PMU's own number.
pub fn is_cycles(event: &Event) -> bool {
    (event.attr.kind == kind::HARDWARE && event.attr.config as u32 == 0)
        || matches!(
            Name::parse(&event.name),
            Name { pmu: Some(_), event: "cycles" | "cpu_cycles", .. }
        )
}

/// The events whose samples divide running time: the first clock, or cycles of every kind of core.
pub fn cpu_events(events: &[Event]) -> Vec<usize> {
    // Switches give all of a thread's running time, which samples of one side of it must not share.
    let has_switches = events.iter().any(|event| event.name == RUNNABLE_EVENT);
    let can_divide = |event: &Event| {
        !has_switches || event.attr.flags & (flag::EXCLUDE_USER | flag::EXCLUDE_KERNEL) == 0
    };
    let clock = events.iter().position(|event| event.attr.is_clock() && can_divide(event));
    let is_chosen = |&index: &usize| is_cycles(&events[index]) && can_divide(&events[index]);
    let cycles = || (0..events.len()).filter(is_chosen).collect();
    clock.map_or_else(cycles, |index| vec![index])
}

#[cfg(test)]
mod tests {
    use perfdata::Attr;

    use super::*;

    const CORE: (u32, u64) = (kind::HARDWARE, 4 << 32);
    const ATOM: (u32, u64) = (kind::HARDWARE, 10 << 32);
    const PLAIN: (u32, u64) = (kind::HARDWARE, 0);

    fn event(name: &str, (kind, config): (u32, u64)) -> Event {
        let flags = if name.ends_with('u') { flag::EXCLUDE_KERNEL } else { 0 };
        Event {
            name: name.into(),
            attr: Attr { kind, config, flags, ..Attr::default() },
            ids: vec![],
        }
    }

    #[test]
    fn parts_are_joined_however_their_recorder_named_them() {
        let cases = [
            ("cpu_atom/cycles/", ATOM, "cpu_core/cycles/", CORE, "cycles"),
            ("cpu_core/cycles:ppp/", CORE, "cpu_atom/cycles:pp/", ATOM, "cycles:ppp"),
            ("cpu_atom/cycles/Pu", ATOM, "cpu_core/cycles/Pu", CORE, "cycles:Pu"),
            ("cycles:P", ATOM, "cycles:P", CORE, "cycles:P"),
            ("cycles/period=9/", ATOM, "cycles/period=9/", CORE, "cycles/period=9/"),
            ("big/cycles/", CORE, "wee/cycles/", ATOM, "cycles"),
            ("cpu_atom/r1a8/", (10, 0x1a8), "cpu_core/r1a8/", (4, 0x1a8), "r1a8"),
            ("mem-loads", (10, 0x5d0), "mem-loads", (4, 0x1cd), "mem-loads"),
            ("armv8_cortex_a53/cycles/", PLAIN, "armv8_cortex_a72/cycles/", PLAIN, "cycles"),
            (
                "armv9_cortex_a510/cpu-cycles/",
                (8, 17),
                "armv9_cortex_x2/cycles/",
                (9, 17),
                "cycles",
            ),
        ];
        for (first, of_first, second, of_second, whole) in cases {
            let events = [event(first, of_first), event(second, of_second)];
            assert_eq!(first_parts(&events), [0, 0], "{first}");
            assert_eq!(whole_name(&events[0]), whole);
        }
    }

    #[test]
    fn different_events_stay_apart() {
        let cases = [
            ("cycles", PLAIN, "cycles", PLAIN),
            ("cpu_core/cycles/", CORE, "cpu_core/cycles/", CORE),
            ("cpu_core/cycles/", CORE, "cpu_atom/cycles/u", ATOM),
            ("cpu_core/cycles/", CORE, "cpu_atom/instructions/", (kind::HARDWARE, 10 << 32 | 1)),
            ("ibs_op//", (11, 0), "ibs_fetch//", (10, 0)),
            ("cstate_core/c6-residency/", (11, 2), "cstate_pkg/c6-residency/", (12, 2)),
            ("cpu-clock", (kind::SOFTWARE, 0), "cpu-clock", (kind::SOFTWARE, 0)),
        ];
        for (first, of_first, second, of_second) in cases {
            assert_eq!(
                first_parts(&[event(first, of_first), event(second, of_second)]),
                [0, 1],
                "{second}"
            );
        }
    }

    #[test]
    fn an_event_that_was_given_twice_is_two_wholes() {
        let (atom, core) = (|| event("cpu_atom/cycles/", ATOM), || event("cpu_core/cycles/", CORE));
        assert_eq!(first_parts(&[atom(), core(), atom(), core()]), [0, 0, 2, 2]);
        assert_eq!(first_parts(&[atom(), atom(), core(), core()]), [0, 1, 0, 1]);
    }

    #[test]
    fn a_typed_name_may_leave_out_the_pmu_and_the_modifiers() {
        for typed in ["cycles", "cpu-cycles", "cycles:pp", "cpu_core/cycles/", "cpu_core/cycles/pp"]
        {
            assert!(answers_to("cpu_core/cycles:pp/", typed), "{typed}");
        }
        for typed in ["cycles:u", "cpu_atom/cycles/", "cpu_core", "instructions"] {
            assert!(!answers_to("cpu_core/cycles:pp/", typed), "{typed}");
        }
        assert!(!answers_to("cycles", "cpu_core/cycles/"));
        assert!(answers_to("sched:sched_switch:u", "sched:sched_switch"));
        assert!(!answers_to("sched:sched_switch", "sched:sched_wakeup"));
    }
}
