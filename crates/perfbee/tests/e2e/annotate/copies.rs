//! Many copies of one program.

use super::*;
use crate::support::guest;

#[test]
fn two_hundred_copies_are_one_program_until_they_are_split() {
    let scratch = Scratch::new();
    let said = record(&scratch, &["-g", "--", &workload("bpf_copies"), "-r", "200", "25"]);
    let parse = |line: &str| {
        line.split_once(' ').map(|(id, runs)| (id.parse().unwrap(), runs.parse().unwrap()))
    };
    let runs: Vec<(u64, u64)> = said.lines().filter_map(parse).collect();
    assert_eq!(runs.len(), 200);

    let (programs, _) = rows(&scratch, "prog", &[]);
    let program = with(&programs, "prog", "one_line_0000");
    let (shown, _) = annotations(&scratch, &["one_line_0000"]);
    for copies in [program, &shown[0]["program"]] {
        let ids = list(&copies["ids"]);
        assert!(runs.iter().all(|&(id, _)| ids.contains(&id.into())), "{copies}");
        assert_eq!(copies["copies"], ids.len());
        // On the host, other tests load it too.
        assert!(ids.len() == 200 || guest().is_none(), "{copies}");
    }
    let total = samples([program]);
    assert_eq!((shown.len(), samples(&all(&lines(&shown), "instructions"))), (1, total));
    assert!(scratch.ok(&["annotate", "one_line_0000"]).stdout.contains(" copies\n"));

    let (by_id, _) = rows(&scratch, "prog-id", &[]);
    let all_runs: u64 = runs.iter().map(|(_, runs)| runs).sum();
    let mut accounted = 0;
    for load in runs.iter().map(|(_, runs)| *runs).collect::<std::collections::BTreeSet<_>>() {
        let ids: Vec<u64> = runs.iter().filter(|it| it.1 == load).map(|it| it.0).collect();
        let sampled =
            samples(by_id.iter().filter(|row| ids.iter().any(|&id| row["prog_id"] == id)));
        let share = 100.0 * (load * ids.len() as u64) as f64 / all_runs as f64;
        assert_share(&format!("copies with {load} runs"), (sampled, total), share, 4.0);
        accounted += sampled;
    }
    assert_eq!(accounted, total);
}

#[test]
fn copies_are_split_by_who_loaded_them() {
    host_only!();
    let scratch = Scratch::new();
    let script = r#"for ms in 450 150; do "$0" one_line $ms >/dev/null & echo $!; wait; done"#;
    let said = record(&scratch, &["-g", "--", "sh", "-c", script, &workload("bpf_run")]);
    let (loaders, _) = rows(&scratch, "prog,loader", &[]);
    let of = |pid: &str| with(&loaders, "loader_pid", pid.parse::<u32>().unwrap());
    let rows: Vec<_> = said.lines().map(of).collect();
    assert!(rows.iter().all(|row| row["loader"] == "bpf_run" && row["prog"] == "one_line_0000"));
    assert_share("the first", (samples([rows[0]]), samples(rows)), 75.0, 5.0);
}
