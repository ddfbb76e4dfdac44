//! `-u`, of `record` and `stat`.

use capture::target::{Scope, user_named};

use crate::values::text;

#[derive(clap::Args)]
#[group(id = "user_flags")]
pub struct Args {
    /// Whatever this user runs on the machine, now or later: a name or a number
    #[arg(short, long, value_name = "USER", value_parser = user, help_heading = "What to measure")]
    #[arg(conflicts_with_all = ["pid", "tid", "cgroup", "no_inherit"])]
    pub uid: Option<u32>,
}

impl Args {
    /// A user's tasks are picked from those of the machine, or of the CPUs that `named` has.
    pub fn scope(&self, named: Option<Scope>) -> Option<Scope> {
        named.or(self.uid.map(|_| Scope::Machine { cpus: None, cgroups: Vec::new() }))
    }
}

fn user(typed: &str) -> Result<u32, &'static str> {
    let name = text::trim(typed);
    let number = || name.parse().ok().filter(|&id| id != u32::MAX);
    user_named(name).or_else(number).ok_or("there is no such user")
}
