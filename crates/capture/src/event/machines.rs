//! The choice of events on real CPUs, each given as what sysfs lists and what its kernel answers.

use std::{fs, io};

use perfdata::Attr;
use perfdata::attr::{flag, kind};

use super::parse::Parser;
use super::{Cores, Spec, pmu};

struct Machine {
    sysfs: &'static [(&'static str, &'static str)],
    online: &'static [u32],
    /// An errno, or 0.
    answer: fn(&Attr, Option<u32>) -> i32,
}

const INTEL: Machine = Machine {
    sysfs: &[
        ("cpu_atom/type", "10"),
        ("cpu_atom/cpus", "2-3"),
        ("cpu_atom/format/event", "config:0-7"),
        ("cpu_atom/events/mem-loads", "event=0xd0"),
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-1"),
        ("cpu_core/format/event", "config:0-7"),
        ("cpu_core/events/mem-loads", "event=0xcd"),
    ],
    online: &[0, 1, 2, 3],
    answer: |attr, cpu| {
        let is_atom = attr.config >> 32 == 10;
        let is_l1_misses = attr.kind == kind::CACHE && attr.config as u32 == 0x10000;
        let is_elsewhere = cpu.is_some_and(|cpu| is_atom != (cpu >= 2));
        if is_elsewhere || is_atom && is_l1_misses { libc::ENOENT } else { 0 }
    },
};
const INTEL_WITHOUT_E_CORES: Machine = Machine {
    sysfs: &[
        ("cpu_atom/type", "10"),
        ("cpu_atom/cpus", ""),
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-1"),
    ],
    online: &[0, 1],
    ..INTEL
};
const BIG_LITTLE: Machine = Machine {
    sysfs: &[("a53/type", "8"), ("a53/cpus", "0-1"), ("a72/type", "9"), ("a72/cpus", "2")],
    online: &[0, 1, 2],
    answer: |_, _| 0,
};
const BIG_LITTLE_6_1: Machine = Machine {
    answer: |attr, _| if attr.config >> 32 != 0 { libc::ENOENT } else { 0 },
    ..BIG_LITTLE
};
const BIG_LITTLE_5_10: Machine = Machine {
    answer: |attr, _| if attr.config >> 32 != 0 { libc::EINVAL } else { 0 },
    ..BIG_LITTLE
};
const ARM_SERVER_6_1: Machine =
    Machine { sysfs: &[("n1/type", "8"), ("n1/cpus", "0-2")], ..BIG_LITTLE_6_1 };
/// Precise cycles go to IBS, which has two levels and takes no filter.
const AMD: Machine = Machine {
    sysfs: &[("cpu/type", "4"), ("ibs_fetch/type", "10"), ("ibs_op/type", "11")],
    online: &[0, 1],
    answer: |attr, _| match attr.precise() {
        3 => libc::EOPNOTSUPP,
        1 | 2 if attr.flags & (flag::EXCLUDE_GUEST | flag::EXCLUDE_KERNEL) != 0 => libc::EINVAL,
        _ => 0,
    },
};

impl Machine {
    fn ask(&self, attr: &Attr, cpu: Option<u32>) -> io::Result<()> {
        match (self.answer)(attr, cpu) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    fn parse(&self, list: &str) -> (Cores, Vec<Spec>) {
        let sysfs = tempfile::tempdir().unwrap();
        for (name, text) in self.sysfs {
            let path = sysfs.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let kernel = |attr: &Attr, cpu| self.ask(attr, cpu);
        let cores = Cores::new(&pmu::list(sysfs.path()), self.online, &kernel);
        let specs = Parser::new(sysfs.path(), &cores, &kernel).list(list).unwrap();
        (cores, specs)
    }

    /// Each event of a recording: `+` in a group, its name, type, config and CPUs.
    fn recorded(&self, list: &str) -> Vec<String> {
        let (cores, specs) = self.parse(list);
        let describe = |Spec { joins_group, name, attr, cpus, .. }: Spec| {
            let cpus = cpus.map_or("any".into(), |cpus| format!("{cpus:?}"));
            format!(
                "{}{name} {} {:x} {cpus}",
                if joins_group { "+" } else { "" },
                attr.kind,
                attr.config
            )
        };
        cores.split(&specs).into_iter().map(describe).collect()
    }

    /// The config and CPU of each counter that a thread gets for the last event of a group.
    fn counted(&self, group: &str) -> Vec<(u64, Option<u32>)> {
        let (cores, specs) = self.parse(group);
        let shares = cores.on_thread(specs.last().unwrap().attr, &specs);
        shares.into_iter().map(|share| (share.attr.config, share.cpu)).collect()
    }

    /// The precision with which it opens, and whether it leaves out guests.
    fn precision(&self, event: &str) -> Option<(u8, bool)> {
        let mut spec = self.parse(event).1.remove(0);
        let asked = spec.clone();
        while self.ask(&spec.attr, None).is_err() {
            if !spec.relax_precision() {
                assert_eq!(spec, asked);
                return None;
            }
        }
        Some((spec.attr.precise(), spec.attr.has(flag::EXCLUDE_GUEST)))
    }
}

#[test]
fn a_recording_has_a_part_for_each_kind_of_core() {
    let old_arm = ["a53/cycles/ 0 0 [0, 1]", "a72/cycles/ 0 0 [2]"];
    let cases: [(&Machine, &str, &[&str]); 12] = [
        (
            &INTEL,
            "cycles:u",
            &["cpu_atom/cycles/u 0 a00000000 [2, 3]", "cpu_core/cycles/u 0 400000000 [0, 1]"],
        ),
        (
            &INTEL,
            "r3c/period=9/",
            &["cpu_atom/r3c,period=9/ 10 3c [2, 3]", "cpu_core/r3c,period=9/ 4 3c [0, 1]"],
        ),
        (
            &INTEL,
            "mem-loads",
            &["cpu_atom/mem-loads/ 10 d0 [2, 3]", "cpu_core/mem-loads/ 4 cd [0, 1]"],
        ),
        (&INTEL, "cpu_core/cycles/,cs", &["cpu_core/cycles/ 0 400000000 [0, 1]", "cs 1 3 any"]),
        (&INTEL, "cpu_core/event=1/", &["cpu_core/event=1/ 4 1 [0, 1]"]),
        (
            &INTEL_WITHOUT_E_CORES,
            "cycles",
            &["cpu_atom/cycles/ 0 a00000000 []", "cpu_core/cycles/ 0 400000000 [0, 1]"],
        ),
        (&BIG_LITTLE, "cycles", &["a53/cycles/ 0 800000000 [0, 1]", "a72/cycles/ 0 900000000 [2]"]),
        (&BIG_LITTLE_6_1, "cycles", &old_arm),
        (&BIG_LITTLE_5_10, "cycles", &old_arm),
        (&BIG_LITTLE_6_1, "a72/cycles/", &old_arm[1..]),
        (&ARM_SERVER_6_1, "cycles,n1/cycles/", &["cycles 0 0 any", "n1/cycles/ 0 0 [0, 1, 2]"]),
        (&AMD, "cycles,r3c", &["cycles 0 0 any", "r3c 4 3c any"]),
    ];
    for (machine, list, expected) in cases {
        assert_eq!(machine.recorded(list), expected);
    }
}

#[test]
fn a_group_becomes_one_for_each_kind_of_core() {
    let expected = [
        "a53/cycles/ 0 0 [0, 1]",
        "+a53/instructions/ 0 1 [0, 1]",
        "a72/cycles/ 0 0 [2]",
        "+a72/instructions/ 0 1 [2]",
    ];
    assert_eq!(BIG_LITTLE_6_1.recorded("{cycles,instructions}"), expected);
    let names = INTEL.parse("{cpu_core/mem-loads/,cycles}").1.into_iter();
    let names: Vec<_> = names.map(|spec| (spec.name, spec.joins_group)).collect();
    let expected =
        [("cpu_core/mem-loads/", false), ("cpu_core/cycles/", true), ("cpu_atom/cycles/", false)];
    assert_eq!(names, expected.map(|(name, joins)| (name.to_owned(), joins)));
}

#[test]
fn parts_keep_the_position_of_the_event_as_typed() {
    let (cores, specs) = INTEL.parse("{cycles,instructions},mem-loads,cs,r3c");
    let positions: Vec<_> = cores.split(&specs).iter().map(|spec| spec.position).collect();
    assert_eq!(positions, [0, 1, 0, 1, 2, 2, 3, 4, 4]);
}

#[test]
fn a_count_is_whole_only_if_every_kind_of_core_has_the_event() {
    let names = |machine: &Machine| -> Vec<String> {
        machine.parse("cycles,L1-dcache-load-misses").1.into_iter().map(|spec| spec.name).collect()
    };
    assert_eq!(
        names(&INTEL),
        ["cycles", "cpu_atom/L1-dcache-load-misses/", "cpu_core/L1-dcache-load-misses/"]
    );
    assert_eq!(names(&INTEL_WITHOUT_E_CORES), ["cycles", "L1-dcache-load-misses"]);
}

#[test]
fn a_thread_is_counted_on_every_kind_of_core() {
    assert_eq!(INTEL.counted("cycles"), [(10 << 32, None), (4 << 32, None)]);
    assert_eq!(INTEL.counted("{cycles,cs}"), [(3, None), (3, None)]);
    assert_eq!(INTEL.counted("cs"), [(3, None)]);
    assert_eq!(INTEL_WITHOUT_E_CORES.counted("cycles"), [(4 << 32, None)]);
    assert_eq!(BIG_LITTLE.counted("cycles"), [(8 << 32, None), (9 << 32, None)]);
    assert_eq!(BIG_LITTLE_6_1.counted("cycles"), [(0, Some(0)), (0, Some(1)), (0, Some(2))]);
    assert_eq!(BIG_LITTLE_6_1.counted("a72/cycles/"), [(0, Some(2))]);
    assert_eq!(ARM_SERVER_6_1.counted("cycles"), [(0, None)]);
    assert_eq!(AMD.counted("cycles"), [(0, None)]);
}

#[test]
fn precise_events_give_up_only_what_was_not_asked_for() {
    assert_eq!(INTEL.precision("cycles:p"), Some((1, true)));
    assert_eq!(INTEL.precision("cycles:P"), Some((3, true)));
    assert_eq!(AMD.precision("cycles:p"), Some((1, false)));
    assert_eq!(AMD.precision("cycles:P"), Some((2, false)));
    assert_eq!(AMD.precision("cycles:uP").map(|opened| opened.0), Some(0));
    for refused in ["cycles:ppp", "cycles:pH", "cycles:pu"] {
        assert_eq!(AMD.precision(refused), None, "{refused}");
    }
}
