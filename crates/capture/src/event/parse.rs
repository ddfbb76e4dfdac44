//! The grammar of `-e`.

use std::cell::OnceCell;
use std::path::Path;

use perfdata::attr::{flag, kind, software};

use super::cores::{self, Cores, Kernel, regroup};
use super::pmu::{self, Pmu};
use super::tracefs::Tracefs;
use super::{Error, Spec, Time, bad, generic, probe};

const MODIFIERS: &str = "ukhIGHpPDe";

/// The events that a list such as `cycles:u,{cs,faults},sched:sched_*,msr/tsc/` stands for.
pub fn parse(list: &str) -> Result<Vec<Spec>, Error> {
    parse_lists([list])
}

/// The events of several `-e` flags, with their positions counted through all of them.
pub fn parse_lists<'a>(lists: impl IntoIterator<Item = &'a str>) -> Result<Vec<Spec>, Error> {
    let specs = parse_each(lists)?.concat();
    match specs.iter().find(|spec| spec.probe.is_some() || spec.time.is_some()) {
        Some(spec) => Err(bad(&spec.name, "this command does not take it, but `stat` does")),
        None => Ok(specs),
    }
}

/// The same list by list, and with probes and times, which the caller must see to.
pub fn parse_each<'a>(lists: impl IntoIterator<Item = &'a str>) -> Result<Vec<Vec<Spec>>, Error> {
    let mut parser = Parser::new(Path::new(pmu::SYSFS), Cores::of_machine(), &cores::ask_kernel);
    lists.into_iter().map(|list| parser.list(list)).collect()
}

pub(super) struct Parser<'a> {
    sysfs: &'a Path,
    cores: &'a Cores,
    kernel: Kernel<'a>,
    pmus: OnceCell<Vec<Pmu>>,
    tracefs: Option<Tracefs>,
    next_position: usize,
}

impl<'a> Parser<'a> {
    pub fn new(sysfs: &'a Path, cores: &'a Cores, kernel: Kernel<'a>) -> Self {
        Self { sysfs, cores, kernel, pmus: OnceCell::new(), tracefs: None, next_position: 0 }
    }

    fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| pmu::list(self.sysfs))
    }

    pub fn list(&mut self, list: &str) -> Result<Vec<Spec>, Error> {
        let mut specs = Vec::new();
        for item in split_list(list)? {
            let Some(group) = item.strip_prefix('{') else {
                specs.extend(self.event(item, "")?);
                continue;
            };
            let (members, modifiers) = group
                .rsplit_once('}')
                .and_then(|(members, rest)| {
                    Some((members, rest.strip_prefix(':').or(rest.is_empty().then_some(""))?))
                })
                .ok_or_else(|| bad(item, "a group is written {a,b} or {a,b}:MODIFIERS"))?;
            let mut group = Vec::new();
            for member in split_list(members)? {
                group.extend(self.event(member, modifiers)?);
            }
            if group.iter().any(|spec| spec.core_pmu.is_some()) {
                group = group.chunks(1).flat_map(|member| self.cores.split(member)).collect();
            }
            specs.extend(regroup(group));
        }
        Ok(specs)
    }

    fn event(&mut self, text: &str, group_modifiers: &str) -> Result<Vec<Spec>, Error> {
        if probe::is_probe(text) {
            let mut spec = Spec { position: self.next_position, ..probe::parse(text)? };
            self.next_position += 1;
            return modify(&mut spec, group_modifiers).map(|()| vec![spec]);
        }
        let (head, terms, modifiers) = match text.split_once('/') {
            Some((head, rest)) => {
                let (terms, modifiers) =
                    rest.split_once('/').ok_or_else(|| bad(text, "a `/` is not closed"))?;
                (head, Some(terms), modifiers.trim_start_matches(':'))
            }
            None => match text.rsplit_once(':') {
                Some((head, last)) if head.contains(':') || self.is_named_event(head) => {
                    (head, None, last)
                }
                _ => (text, None, ""),
            },
        };
        let mut specs = self.look_up(head, terms)?;
        let alone = specs.len() == 1 && !head.contains(['*', '?']);
        let renamed = terms.is_some_and(|terms| pmu::split(terms).any(|term| term.0 == "name"));
        for spec in &mut specs {
            if !renamed {
                let is_tracepoint = spec.tracepoint.is_some();
                let own = with_modifiers(&spec.name, modifiers, is_tracepoint);
                spec.name = if alone { text.to_owned() } else { own };
            }
            modify(spec, &format!("{modifiers}{group_modifiers}"))?;
        }
        // A wildcard stands for several events, unless they are one event on each kind of core.
        let is_one = specs.iter().all(|spec| spec.core_pmu.is_some());
        for (index, spec) in specs.iter_mut().enumerate() {
            spec.position = self.next_position + if is_one { 0 } else { index };
        }
        self.next_position += if is_one { 1 } else { specs.len() };
        let differs = |spec| self.cores.differ_on(spec, self.kernel);
        Ok(if specs.iter().any(differs) { self.cores.split(&specs) } else { specs })
    }

    fn is_named_event(&self, name: &str) -> bool {
        generic::find(name).is_some() || self.pmus().iter().any(|pmu| pmu.has_event(name))
    }

    fn look_up(&mut self, head: &str, terms: Option<&str>) -> Result<Vec<Spec>, Error> {
        let mut specs = if let Some((system, name)) = head.split_once(':') {
            let tracefs = match self.tracefs.take() {
                Some(tracefs) => tracefs,
                None => Tracefs::open().map_err(Error::Tracefs)?,
            };
            self.tracefs.insert(tracefs).events(system, name)
        } else if let Some((kind, config)) = generic::find(head) {
            vec![Spec::new(head, kind, config)]
        } else if let Some(&(_, time)) = Time::NAMES.iter().find(|time| time.0 == head) {
            let mut spec = Spec::new(head, kind::SOFTWARE, software::DUMMY);
            spec.attr.set(flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV, true);
            vec![Spec { time: Some(time), unit: "ns".into(), ..spec }]
        } else {
            return self.on_pmus(head, terms);
        };
        for spec in &mut specs {
            for (term, value) in pmu::split(terms.unwrap_or("")) {
                pmu::apply_common(spec, term, value)?;
            }
        }
        if specs.is_empty() { Err(Error::Unknown(head.to_owned())) } else { Ok(specs) }
    }

    fn on_pmus(&self, head: &str, terms: Option<&str>) -> Result<Vec<Spec>, Error> {
        let pmus = self.pmus().iter();
        let event = |pmu: &Pmu, terms: &str| {
            let spec = pmu.event(terms)?;
            Ok(Spec { attr: self.cores.on_pmu(pmu.kind, spec.attr), ..spec })
        };
        let mut specs: Vec<_> = match terms {
            Some(terms) => {
                pmus.clone().filter(|pmu| pmu.answers_to(head)).map(|p| event(p, terms)).collect()
            }
            None => Vec::new(),
        };
        if specs.is_empty() {
            let terms = terms.map_or(head.to_owned(), |terms| format!("{head},{terms}"));
            specs.extend(pmus.filter(|pmu| pmu.has_event(head)).map(|pmu| event(pmu, &terms)));
        }
        if specs.is_empty() {
            return Err(Error::Unknown(head.to_owned()));
        }
        specs.into_iter().collect()
    }
}

/// Splits at the commas that are outside braces and slashes.
fn split_list(list: &str) -> Result<Vec<&str>, Error> {
    let (mut items, mut start, mut in_group, mut in_terms) = (Vec::new(), 0, false, false);
    let mut probe_end = 0;
    for (at, byte) in list.bytes().enumerate() {
        let may_start =
            || list[..at].trim_end().bytes().next_back().is_none_or(|it| b",{".contains(&it));
        if at >= probe_end
            && !in_terms
            && list.get(at..).is_some_and(probe::is_probe)
            && may_start()
        {
            probe_end = at + probe::length(&list[at..]);
        }
        match byte {
            _ if at < probe_end => {}
            b'/' => in_terms = !in_terms,
            b'{' if in_group => return Err(bad(list, "groups cannot be nested")),
            b'{' | b'}' => in_group = byte == b'{',
            b',' if !in_group && !in_terms => {
                items.push(list[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    items.push(list[start..].trim());
    if items.contains(&"") { Err(bad(list, "a name is missing")) } else { Ok(items) }
}

pub(super) fn with_modifiers(name: &str, modifiers: &str, is_tracepoint: bool) -> String {
    let has_some = name.contains('/') || name.matches(':').count() > usize::from(is_tracepoint);
    let separator = if has_some || modifiers.is_empty() { "" } else { ":" };
    format!("{name}{separator}{modifiers}")
}

fn modify(spec: &mut Spec, modifiers: &str) -> Result<(), Error> {
    if let Some(unknown) = modifiers.chars().find(|&letter| !MODIFIERS.contains(letter)) {
        let problem = format!("the modifier `{unknown}` is not one of {MODIFIERS}");
        return Err(bad(&spec.name, problem));
    }
    let precise = modifiers.matches('p').count();
    if precise > 3 {
        return Err(bad(&spec.name, "`p` may be given at most three times"));
    }
    let levels = [('u', flag::EXCLUDE_USER), ('k', flag::EXCLUDE_KERNEL), ('h', flag::EXCLUDE_HV)];
    let worlds = [('G', flag::EXCLUDE_GUEST), ('H', flag::EXCLUDE_HOST)];
    for choices in [&levels[..], &worlds] {
        if choices.iter().any(|choice| modifiers.contains(choice.0)) {
            for &(letter, excluded) in choices {
                spec.attr.set(excluded, !modifiers.contains(letter));
            }
        }
    }
    for (letter, bit) in [('I', flag::EXCLUDE_IDLE), ('D', flag::PINNED), ('e', flag::EXCLUSIVE)] {
        spec.attr.set(bit, modifiers.contains(letter));
    }
    spec.levels_chosen = modifiers.contains(['u', 'k', 'h']);
    spec.most_precise = modifiers.contains('P');
    spec.attr.set_precise(if spec.most_precise { 3 } else { precise as u8 });
    // Intel's precise sampling cannot follow a guest.
    spec.guest_implied = spec.attr.precise() > 0 && !modifiers.contains(['G', 'H']);
    if spec.guest_implied {
        spec.attr.set(flag::EXCLUDE_GUEST, true);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn parse_with(files: &[(&str, &str)], list: &str) -> Result<Vec<Spec>, Error> {
        let sysfs = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = sysfs.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Parser::new(sysfs.path(), &Cores::default(), &|_, _| Ok(())).list(list)
    }

    fn summary(specs: &[Spec]) -> Vec<(&str, u32, u64, bool)> {
        specs.iter().map(|s| (&*s.name, s.attr.kind, s.attr.config, s.joins_group)).collect()
    }

    const POWER: [(&str, &str); 8] = [
        ("power_0/type", "11"),
        ("power_0/cpumask", "0,4"),
        ("power_0/format/event", "config:0-7,32-35"),
        ("power_0/format/edge", "config1:3"),
        ("power_0/events/energy", "event=0x102"),
        ("power_0/events/energy.scale", "0.25"),
        ("power_0/events/energy.unit", "Joules"),
        ("power_0/events/open", "event=?"),
    ];

    #[test]
    fn generic_names_groups_and_modifiers() {
        let specs = parse_with(&[], "cs,{cycles:pp,LLC-store-misses}:u,r1a8:k,branch-misses");
        let specs = specs.unwrap();
        let expected = [
            ("cs", 1, 3, false),
            ("cycles:pp", 0, 0, false),
            ("LLC-store-misses", 3, 0x10102, true),
            ("r1a8:k", 4, 0x1a8, false),
            ("branch-misses", 0, 5, false),
        ];
        assert_eq!(summary(&specs), expected);
        assert_eq!(specs[1].attr.precise(), 2);
        assert_eq!(specs[2].attr.flags, flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV);
        assert_eq!(specs[3].attr.flags, flag::EXCLUDE_USER | flag::EXCLUDE_HV);
    }

    #[test]
    fn sysfs_terms_aliases_and_units() {
        let specs = parse_with(&POWER, "power/energy,edge/,energy,cs/period=9,name=x/").unwrap();
        let expected = [
            ("power/energy,edge/", 11, 0x1_0000_0002, false),
            ("energy", 11, 0x1_0000_0002, false),
            ("x", 1, 3, false),
        ];
        assert_eq!(summary(&specs), expected);
        assert_eq!((specs[0].attr.config1, specs[0].scale, &*specs[0].unit), (8, 0.25, "Joules"));
        assert_eq!((specs[0].uncore, &specs[0].cpus), (true, &Some(vec![0, 4])));
        assert_eq!(specs[2].attr.sample_period, 9);
    }

    #[test]
    fn a_name_says_when_only_user_code_counts() {
        let mut specs = parse_with(&POWER, "cs,cs:p,power/energy/").unwrap();
        specs.iter_mut().for_each(Spec::restrict_to_user);
        let names: Vec<_> = specs.iter().map(|spec| &*spec.name).collect();
        assert_eq!(names, ["cs:u", "cs:pu", "power/energy/u"]);
        assert!(specs.iter().all(|spec| spec.attr.has(flag::EXCLUDE_KERNEL)));
    }

    #[test]
    fn a_probe_keeps_its_slashes_colons_and_commas() {
        let names = [
            "uprobe:./a:n::f<a, b>(int, c)",
            "cs",
            "usdt:/b/c:d",
            "uprobe:e:operator<",
            "kprobe:f",
        ];
        let list = format!("{},{{{},{}}}, {},{}", names[0], names[1], names[2], names[3], names[4]);
        let specs = parse_with(&[], &list).unwrap();
        assert_eq!(specs.iter().map(|spec| &*spec.name).collect::<Vec<_>>(), names);
        assert!(specs[2].joins_group && specs[2].probe.is_some());
    }

    #[test]
    fn mistakes_are_refused() {
        let lists = "cs, nothing cs:z cs:pppp {cs {cs}u {{cs}} power/energy power/open/ \
            power/event=0x1000/ power/nothing/ cs/period=x/ uprobe:a uprobe:a::b usdt::b kprobe:";
        for list in lists.split(' ').chain([""]) {
            assert!(parse_with(&POWER, list).is_err(), "{list}");
        }
    }
}
