//! The counters that the flags of `stat` ask for.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, bail, ensure};
use capture::counters::{Cgroups, Counters, Own, Programs, Request, Selection, Shared, Split};
use capture::event::{self, Spec};
use capture::sys::cgroup::Hierarchy;
use capture::target::Scope;
use perfdata::extension::{Notice, NoticeCode};
use regex_lite::Regex;

use super::Args;

const DETAIL: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

/// What the flags ask for, checked before any command is forked.
pub struct Plan {
    /// `None` if the command is the target.
    pub scope: Option<Scope>,
    pub programs: Option<Selection>,
    /// The name of each cgroup that was given by name, and how it was written.
    pub spellings: Vec<(String, String)>,
    pub each_cgroup: bool,
    pub patterns: Arc<[Pattern]>,
    specs: Vec<Spec>,
    cgroups: Cgroups,
    split: Split,
    inherit: bool,
    shared: bool,
    user: Option<u32>,
}

impl Plan {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let programs = match &args.bpf_prog.concat()[..] {
            [] => None,
            [word] if word == "all" => Some(Selection::All),
            words if words.iter().any(|word| word == "all") => {
                bail!("-b all takes no other program")
            }
            words => Some(Selection::Named(words.to_vec())),
        };
        let each_cgroup = args.for_each_cgroup.is_some();
        let is_whole = programs.is_some() || each_cgroup || args.target.command.is_empty();
        let machine = Scope::Machine { cpus: None, cgroups: Vec::new() };
        let scope = args.user.scope(args.target.scope()?).or(is_whole.then_some(machine));
        let user = args.user.uid;
        ensure!(
            user.is_none() || !(programs.is_some() || each_cgroup || args.per_thread),
            "-u cannot be used with -b, --for-each-cgroup or --per-thread"
        );
        let on_cpus = matches!(scope, Some(Scope::Machine { .. }));
        ensure!(on_cpus || !args.no_aggr, "-A needs -a, -C or a cgroup");
        ensure!(scope.is_some() || !args.per_thread, "--per-thread needs -p, -t or -a");

        let defaults = match programs {
            Some(Selection::All) => Vec::new(),
            Some(Selection::Named(_)) => vec!["cycles,instructions"],
            None => default_events(on_cpus && !args.per_thread && user.is_none()),
        };
        let chosen = if args.event.is_empty() {
            defaults
        } else {
            args.event.iter().map(|e| &**e).collect()
        };
        let lists = chosen.into_iter().chain(DETAIL.into_iter().take(args.detailed.into()));
        let mut specs = crate::events::parse(lists, &args.event_flags)?;
        crate::events::place_probes(&mut specs, scope.as_ref())?;
        if let Some(time) = specs.iter().find(|spec| spec.time.is_some() && programs.is_some()) {
            bail!("-b cannot count {}; a program's time is `bpf-time`", time.name);
        }

        let is_spent = |spec: &Spec| spec.time.is_some_and(|time| time != event::Time::Duration);
        ensure!(
            user.is_none() || !specs.iter().any(is_spent),
            "the kernel keeps no user_time or system_time for -u; count task-clock"
        );

        let mut spellings = Vec::new();
        let (cgroups, patterns) = match &args.for_each_cgroup {
            Some(list) => each_of(list, &mut spellings)?,
            None => (by_event(args, &specs, &mut spellings)?, Arc::default()),
        };
        let split = match (args.no_aggr, args.per_thread) {
            (true, _) => Split::ByCpu,
            (_, true) => Split::ByThread,
            _ => Split::Total,
        };
        let (inherit, shared) = (!args.no_inherit, args.bpf_counters);
        Ok(Self {
            scope,
            programs,
            spellings,
            each_cgroup,
            patterns,
            specs,
            cgroups,
            split,
            inherit,
            shared,
            user,
        })
    }

    pub fn open(&self, scope: &Scope) -> anyhow::Result<Box<dyn Counters>> {
        if let Some(selection) = &self.programs {
            return Ok(Box::new(Programs::open(selection, &self.specs)?));
        }
        let (cgroups, split, inherit) = (self.cgroups.clone(), self.split, self.inherit);
        let request = Request {
            cgroups,
            split,
            inherit,
            user: self.user,
            ..Request::new(self.specs.clone(), scope.clone())
        };
        if self.user.is_some() {
            return Ok(Box::new(Shared::open(&request).context("cannot use -u")?));
        }
        if self.shared {
            return Ok(Box::new(Shared::open(&request).context("--bpf-counters")?));
        }
        if let Cgroups::Matching(passes) = &self.cgroups {
            let fits = Hierarchy::find()?.walk().iter().any(|cgroup| passes(&cgroup.name));
            ensure!(
                fits,
                "no cgroup fits --for-each-cgroup; with --bpf-counters, later ones count too"
            );
        }
        Ok(Box::new(Own::open(&request)?))
    }
}

fn default_events(on_cpus: bool) -> Vec<&'static str> {
    let clock = if on_cpus { "cpu-clock" } else { "task-clock" };
    let events = Path::new("/sys/bus/event_source/devices/cpu/events");
    let stalls = ["stalled-cycles-frontend", "stalled-cycles-backend"];
    let stalls = stalls.into_iter().filter(|name| events.join(name).exists());
    let first = [clock, "context-switches,cpu-migrations,page-faults,cycles"];
    first.into_iter().chain(stalls).chain(["instructions,branches,branch-misses"]).collect()
}

/// As in perf, one cgroup goes with every event, and several go with the events in turn.
fn by_event(
    args: &Args,
    specs: &[Spec],
    spellings: &mut Vec<(String, String)>,
) -> anyhow::Result<Cgroups> {
    let events = event::count_as_typed(specs);
    let words = &args.target.cgroup.concat();
    ensure!(
        words.len() <= 1 || !args.event.is_empty() && words.len() <= events,
        "-G pairs each cgroup with one event of -e; --for-each-cgroup counts every event in each"
    );
    let mut names = Vec::new();
    for word in words {
        let name = (!word.is_empty()).then(|| Hierarchy::find()?.resolve(word)).transpose()?;
        let name = name.map(|cgroup| cgroup.name);
        spellings.extend(name.clone().map(|name| (name, word.clone())));
        names.push(name);
    }
    Ok(match &names[..] {
        [] => Cgroups::Ignored,
        [only] => Cgroups::ByEvent(vec![only.clone(); specs.len()]),
        _ => Cgroups::ByEvent(specs.iter().map(|spec| names.get(spec.position)?.clone()).collect()),
    })
}

/// A regular expression of `--for-each-cgroup`.
pub struct Pattern {
    regex: Regex,
    has_fitted: AtomicBool,
}

impl Pattern {
    fn fits(&self, name: &str) -> bool {
        let fits = self.regex.is_match(without_root(name)) || self.regex.is_match(name);
        self.has_fitted.fetch_or(fits, Ordering::Relaxed);
        fits
    }

    pub fn unmatched(&self) -> Option<Notice> {
        let text = format!("no cgroup ever fitted `{}` of --for-each-cgroup", self.regex);
        (!self.has_fitted.load(Ordering::Relaxed))
            .then(|| Notice::warning(NoticeCode::NoCgroup, text))
    }
}

fn each_of(
    list: &[String],
    spellings: &mut Vec<(String, String)>,
) -> anyhow::Result<(Cgroups, Arc<[Pattern]>)> {
    let hierarchy = Hierarchy::find()?;
    let mut patterns = Vec::new();
    for word in list {
        match hierarchy.resolve(word) {
            Ok(cgroup) => spellings.push((cgroup.name, word.to_owned())),
            Err(_) if word.contains(|character| "{}[]()|*+?^$".contains(character)) => {
                let context = || format!("`{word}` is no cgroup and no regular expression");
                let regex = Regex::new(word).with_context(context)?;
                patterns.push(Pattern { regex, has_fitted: false.into() });
            }
            Err(error) => return Err(error.into()),
        }
    }
    let names: Vec<String> = spellings.iter().map(|(name, _)| name.clone()).collect();
    let patterns = Arc::<[Pattern]>::from(patterns);
    let tried = patterns.clone();
    // Every pattern is tried, so that each learns whether it fits.
    let passes = move |name: &str| {
        tried.iter().filter(|pattern| pattern.fits(name)).count() > 0
            || names.iter().any(|named| named == name)
    };
    Ok((Cgroups::Matching(Arc::new(passes)), patterns))
}

/// How perf writes a cgroup's name.
pub fn without_root(name: &str) -> &str {
    name.strip_prefix('/').filter(|rest| !rest.is_empty()).unwrap_or(name)
}
