//! `report -F`, `--hierarchy` and `--sort time`, and `script --reltime`.

use synthetic::Synthetic;

use crate::common::Scratch;

fn rows(flags: &str) -> Vec<String> {
    let args: Vec<_> = ["report", "-q", "-g", "none"].into_iter().chain(flags.split(' ')).collect();
    let text = Scratch::with(&Synthetic::example()).ok(&args).stdout;
    text.lines().filter(|line| !line.is_empty()).map(Into::into).collect()
}

#[test]
fn fields_choose_the_columns_and_order_the_rows() {
    assert_eq!(rows("-t, -F sample,sym"), ["70,[k] hash", "20,[k] walk", "10,[k] lookup"]);
    assert_eq!(rows("-t, -F comm,overhead"), ["client,20.00%", "server,10.00%", "worker,70.00%"]);
    assert_eq!(rows("-t, -F period --sort comm")[0], "70000,worker");
    assert_eq!(rows("-t, -F overhead_children,sym")[0], "100.00%,[k] main");
    assert_eq!(rows("-t, -F +sample --no-children --sort comm")[0], "70.00%,70,worker");
    let refusal = Scratch::with(&Synthetic::example()).refused(&["report", "-F", "overhed"]);
    assert!(refusal.contains("no field `overhed`"), "{refusal}");
}

#[test]
fn a_hierarchy_counts_small_rows_in_their_parents() {
    let expected = [
        "    80.00%     10:server",
        "       70.00%     [k] hash",
        "    20.00%     20:client",
        "       20.00%     [k] walk",
    ];
    assert_eq!(rows("--hierarchy --sort pid,sym --percent-limit 15"), expected);
}

#[test]
fn time_is_cut_into_stretches_and_counted_from_the_first_sample() {
    let expected = ["0.000000,39", "40.000000,40", "80.000000,21"];
    assert_eq!(rows("-t, -F time,sample --time-quantum 40s"), expected);
    let scratch = Scratch::with(&Synthetic::example());
    let times = scratch.ok(&["script", "--reltime", "-F", "time", "--comms", "client"]).stdout;
    let times: Vec<_> = times.split_whitespace().collect();
    assert_eq!((times[0], times[19]), ("0.000000:", "19.000000:"));
}
