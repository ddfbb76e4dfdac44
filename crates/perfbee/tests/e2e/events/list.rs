//! `perfbee list`, and the names that mistakes get.

use super::counts;
use crate::record::shell::Shell;
use crate::support::perfs;

fn names(shell: &Shell, wanted: &str) -> Vec<String> {
    let rows = shell.ok(&format!("perfbee list --json {wanted}")).json();
    rows.as_array().unwrap().iter().map(|it| it["EventName"].as_str().unwrap().into()).collect()
}

#[test]
fn patterns_choose_what_perf_lists() {
    let shell = Shell::new();
    let listed = names(&shell, "'sched:sched_wak*'");
    assert!(listed.contains(&"sched:sched_waking".into()), "{listed:?}");
    for perf in perfs() {
        let text = shell.ok(&format!("{} list 'sched:sched_wak*'", perf.display())).stdout;
        let words = text.split_whitespace().filter(|word| word.starts_with("sched:"));
        assert_eq!(listed, Vec::from_iter(words));
    }
    assert_eq!(names(&shell, "MINOR-F minor-faults"), ["minor-faults"]);
    assert_eq!(names(&shell, "usdt:probed"), ["usdt:probed:probed.passed"]);
}

#[test]
fn what_is_listed_can_be_counted() {
    let shell = Shell::new();
    let listed = names(&shell, "sw");
    assert!(listed.len() >= 14, "{listed:?}");
    assert_eq!(counts(&shell, &format!("-e {} true", listed.join(","))).len(), listed.len());
}

#[test]
fn a_mistyped_event_gets_the_nearest_names() {
    let shell = Shell::new();
    for (line, nearest) in [
        ("stat -e page-fualts true", "page-faults"),
        ("record -e sched:sched_swtich true", "sched:sched_switch"),
        ("top --stdio -e cpu-clokc true", "cpu-clock"),
    ] {
        shell.refuses(&format!("perfbee {line}"), &format!("did you mean {nearest}"));
    }
}

#[test]
fn an_absent_command_of_perfs_names_what_does_its_job() {
    let shell = Shell::new();
    shell.refuses("perfbee sched record -- true", "`perfbee record --timeline`");
    shell.refuses("perfbee probe -x a b", "-e uprobe:PATH:FUNCTION");
}
