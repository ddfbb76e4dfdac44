//! `--filter`, `--all-user` and `--all-kernel`.

use anyhow::{Context, ensure};
use capture::event::{Level, Spec};
use clap::{ArgMatches, Command, FromArgMatches};

use crate::values::text;

#[derive(clap::Args, Default, Clone)]
#[group(id = "event_flags")]
struct Typed {
    /// Keep only the hits that pass, of the tracepoints in the -e before it: 'fd == 1 && count > 9'
    #[arg(long, value_name = "FILTER", value_parser = filter)]
    filter: Vec<String>,

    /// Every event sees only user code
    #[arg(long, conflicts_with = "all_kernel")]
    all_user: bool,

    /// Every event sees only kernel code
    #[arg(long)]
    all_kernel: bool,
}

/// It goes beside an argument `event`. A derived parser would not know which of those came first.
#[derive(Default, Clone)]
pub struct Flags {
    typed: Typed,
    /// For each filter, how many `-e` are before it.
    lists_before: Vec<usize>,
}

impl Flags {
    pub fn level(&self) -> Option<Level> {
        let Typed { all_user, all_kernel, .. } = self.typed;
        all_user.then_some(Level::User).or(all_kernel.then_some(Level::Kernel))
    }

    pub(super) fn apply(&self, lists: &mut [Vec<Spec>]) -> anyhow::Result<()> {
        for (filter, before) in self.typed.filter.iter().zip(&self.lists_before) {
            let list = before.checked_sub(1).and_then(|index| lists.get_mut(index));
            for spec in list.context("--filter must follow the -e of a tracepoint")? {
                ensure!(
                    spec.tracepoint.is_some(),
                    "--filter applies to all of the -e before it, and {} is no tracepoint",
                    spec.name
                );
                spec.filter = Some(match &spec.filter {
                    Some(earlier) => format!("({earlier}) && ({filter})"),
                    None => filter.clone(),
                });
            }
        }
        if let Some(level) = self.level() {
            lists.iter_mut().flatten().for_each(|spec| spec.keep_to(level));
        }
        Ok(())
    }
}

fn filter(filter: &str) -> Result<String, &'static str> {
    let filter = text::trim(filter).replace(['\r', '\n'], " ");
    if filter.is_empty() { Err("it is empty") } else { Ok(filter) }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { typed: Typed::from_arg_matches(matches)?, lists_before: lists_before(matches) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// Parsing takes each argument out of `matches`, so these flags must be declared before `event`.
fn lists_before(matches: &ArgMatches) -> Vec<usize> {
    let places = |id| matches.indices_of(id).into_iter().flatten();
    places("filter").map(|at| places("event").filter(|&event| event < at).count()).collect()
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        Typed::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Typed::augment_args_for_update(command)
    }
}
