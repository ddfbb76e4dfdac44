//! The sum of the log against the kernel's count, on real programs.

use serde_json::Value;

use super::{verify, whole_programs};
use crate::support::json::list;
use crate::support::{Scratch, guest, perfbee_path, run};

/// Of the limit, for each of perfbee's own programs on any kernel.
const OWN_BUDGET: &str = "10%";
const RECORD: &str = "record -q -g --off-cpu --bpf-capture exact -- true";
const COUNT: &str = "stat --bpf-counters -e task-clock -- true";

#[test]
fn the_sum_is_the_kernels_for_xdp_tools() {
    let installed = format!("/usr/lib/{}-linux-gnu/bpf", std::env::consts::ARCH);
    let folder = if guest().is_some() { "/opt/xdp-tools" } else { &installed };
    let scratch = Scratch::new();
    let mut command = scratch.perfbee(&["verify", "--json"]);
    command.args(std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    // xdpdump's programs trace another, which only its loader can name.
    let programs = whole_programs(&run(&mut command).json());
    assert!(programs.iter().all(|it| it["verdict"] == "accepted"), "{programs:#?}");
    let filters = programs.iter().filter(|it| it["name"].as_str().unwrap().starts_with("xdpfilt"));
    assert_eq!(filters.count(), 10);
}

fn own_programs(flags: &[&str], command: &str) -> Value {
    let perfbee = perfbee_path();
    let mut args = [flags, &["--budget", OWN_BUDGET, "--", perfbee.to_str().unwrap()]].concat();
    args.extend(command.split(' '));
    let results = verify(&Scratch::new(), &args, 0);
    assert!(list(&results["programs"]).len() >= 5, "{results}");
    results
}

#[test]
fn the_recorders_programs_keep_their_budget() {
    if guest().is_some_and(|guest| guest != "5.10") {
        skip!("oldest-only");
    }
    let results = own_programs(&["--lines", "0"], RECORD);
    assert!(list(&results["programs"]).iter().all(|it| it["walked_in_log"].is_null()));
}

#[test]
fn the_counters_programs_keep_their_budget() {
    own_programs(&["--lines", "0"], COUNT);
}

#[test]
fn the_sum_is_the_kernels_for_the_recorders_programs() {
    guest_only!();
    whole_programs(&own_programs(&[], RECORD));
}

#[test]
fn the_sum_is_the_kernels_for_the_counters_programs() {
    guest_only!();
    whole_programs(&own_programs(&[], COUNT));
}
