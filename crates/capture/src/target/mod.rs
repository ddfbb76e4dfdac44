//! What is measured: a command, processes, threads, CPUs or cgroups.

/// The tasks or CPUs to measure, with every name resolved. Ids are those of our pid namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// A command that has been forked, from its `exec` on.
    Command { pid: u32 },
    /// `-p`: every thread of these processes.
    Processes(Vec<u32>),
    /// `-t`.
    Threads(Vec<u32>),
    /// `-a`, `-C` and `-G`. `None` is every CPU, and no cgroup is every task.
    Machine { cpus: Option<Vec<u32>>, cgroups: Vec<std::path::PathBuf> },
}
