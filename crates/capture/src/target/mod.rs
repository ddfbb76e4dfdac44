//! What is measured: a command, processes, threads, CPUs or cgroups.
