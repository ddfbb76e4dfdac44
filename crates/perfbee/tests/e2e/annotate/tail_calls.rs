//! Which programs a tail call can lead to.

use super::*;
use crate::support::wait_until;

#[test]
fn a_constant_slot_leads_to_one_program_and_a_variable_one_to_all() {
    let scratch = Scratch::new();
    let run = workload("bpf_run");
    let mut recorder = Recorder::start(&scratch, &["-g", "--", &run, "tail_slots", FOR_EVER]);
    recorder.command.hear("id");
    recorder.wait_for_more_samples(300);
    let targets = |name| {
        let calls = list(&annotations(&scratch, &[name]).0[0]["program"]["tail_calls"]);
        calls.iter().map(|call| call["prog"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    wait_until("the table is saved", || targets("slots_variable").len() == 3);
    recorder.stop();

    assert_eq!(targets("slots_constant"), ["slots_first"]);
    assert_eq!(targets("slots_either"), ["slots_first", "slots_third"]);
    assert_eq!(targets("slots_variable"), ["slots_second", "slots_first", "slots_third"]);
}
