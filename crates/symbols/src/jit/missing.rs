//! What to tell the user whose runtime's code has no names.

pub const ANY_RUNTIME: &str = "make its runtime write /tmp/perf-PID.map or a jitdump";
pub const BAD_LINES: &str = "its /tmp/perf-PID.map has lines that are not START LENGTH NAME, with the numbers in hexadecimal";
pub const NOT_A_FILE: &str = "its /tmp/perf-PID.map is not a regular file that can be read";

/// How to make the runtime that has a thread of this name write a map.
pub fn runtime_flag(comm: &str) -> Option<&'static str> {
    const RUNTIMES: [(&[&str], &str); 7] = [
        (
            &["node", "MainThread"],
            "run node with --perf-basic-prof, or with --perf-prof for source lines",
        ),
        (
            &["java", "C1 Compiler", "C2 Compiler", "VM Thread"],
            "run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer, or run jcmd PID Compiler.perfmap",
        ),
        (&["python"], "run Python 3.12 or later with -X perf"),
        (&["dotnet", ".NET"], "set DOTNET_PerfMapEnabled=1"),
        (&["beam", "erts_"], "run erl with +JPperf true"),
        (&["ruby"], "run ruby with --yjit-perf"),
        (&["julia"], "set ENABLE_JITPROFILING=1"),
    ];
    RUNTIMES
        .iter()
        .find(|(names, _)| names.iter().any(|name| comm.starts_with(name)))
        .map(|(_, flag)| *flag)
}
