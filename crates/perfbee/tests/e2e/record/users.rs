//! `-u`, of `record` and `stat`. Each test has a user id that nothing else runs as.

use super::shell::Shell;

/// One process of the user is there before the start, and the others come from root's shell.
fn measure(shell: &Shell, user: u32, flags: &str, program: &str) -> String {
    let run = |user: u32, rest: &str| format!("confine -u {user} $WORKLOADS/touch_pages {rest}");
    let mut earlier = shell.start(&run(user, "-w earlier 4000"));
    earlier.expect("ready");
    let (later, stranger) = (run(user, "-f main 2000"), run(user + 1, "stranger 9000"));
    let steps = format!("{later}; {stranger}; touch_pages root 9000; echo done; read word");
    let mut job = shell.start(&format!("perfbee {program} -u {user} {flags} -- sh -c '{steps}'"));
    job.expect("done");
    earlier.proceed();
    earlier.succeeds();
    job.proceed();
    job.succeeds();
    job.errors()
}

#[test]
fn a_users_processes_are_sampled_whenever_they_start() {
    let shell = Shell::new();
    // Sampling page faults on the whole machine would garble those of other tests.
    let flags = "-e exceptions:page_fault_user --off-cpu -m 8M --bpf-capture user";
    let flags = if cfg!(target_arch = "x86_64") {
        flags
    } else {
        &flags.replace("exceptions:page_fault_user", "page-faults:u -c 1")
    };
    measure(&shell, 61310, flags, "record");
    let report = shell.report("perf.data", "comm --view events");
    let names = ["earlier", "main", "early", "late", "forked", "execed"];
    let is_the_users = |name: &str| {
        name == "touch_pages"
            || name == "exe"
            || name == "confine"
            || names.contains(&name)
            || name.parse::<u32>().is_ok()
    };
    let mut rows = report.rows("fault");
    rows.extend(report.rows("offcpu-time"));
    assert!(rows.iter().all(|row| is_the_users(row["comm"].as_str().unwrap())), "{report:?}");
    assert!(
        report
            .rows("offcpu-time")
            .iter()
            .any(|row| row["comm"] == "earlier" || row["comm"] == "touch_pages"),
        "{report:?}"
    );
    for name in names {
        let rows = report.rows("fault").into_iter().filter(|row| row["comm"] == name);
        let faults: u64 = rows.filter_map(|row| row["samples"].as_u64()).sum();
        let least = if name == "earlier" { 4000 } else { 2000 };
        assert!((least..least + 100).contains(&faults), "{name}: {faults}");
    }
}

#[test]
fn a_users_processes_are_counted_whenever_they_start() {
    let said = measure(&Shell::new(), 61320, "-x, -e page-faults", "stat");
    let line = said.lines().find(|line| line.contains(",page-faults")).unwrap();
    let count: u64 = line.split(',').next().unwrap().parse().unwrap();
    assert!((14_000..14_500).contains(&count), "{said}");
}
