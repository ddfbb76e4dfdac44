//! Programs that the verifier rejects.

use super::{line, verify, whole_programs};
use crate::support::json::{list, with};
use crate::support::{Scratch, run, workload};

#[test]
fn an_unchecked_packet_access_is_shown_at_its_line_with_its_path() {
    let (scratch, object) = (Scratch::new(), workload("rejected.bpf.o"));
    let results = verify(&scratch, &[&object, "--prog", "unchecked_access,harmless"], 3);
    let programs = list(&results["programs"]);
    assert_eq!(with(&programs, "name", "harmless")["verdict"], "accepted");
    let rejection = &with(&programs, "verdict", "rejected")["rejection"];
    assert!(rejection["reason"].as_str().unwrap().starts_with("invalid access to packet, off=23"));
    assert_eq!(rejection["at"]["source"], "return data[23]; // past the check");
    assert_eq!(rejection["at"]["function"], "read_protocol");
    assert_eq!(line(&rejection["callers"], "read_protocol(")["function"], "unchecked_access");
    assert_eq!(line(&rejection["path"], "the way")["source"], "STEPS(4); // on the way");
    line(&rejection["path"], "data + 14 > end");

    let text = run(&mut scratch.perfbee(&["verify", &object, "--prog", "unchecked_access"])).stdout;
    assert!(text.contains("at rejected.bpf.c:10 in read_protocol: return data[23];"), "{text}");
    assert!(text.lines().count() < 40, "{text}");
}

#[test]
fn a_field_that_the_kernel_lacks_is_named_as_the_cause() {
    let results =
        verify(&Scratch::new(), &[&workload("rejected.bpf.o"), "--prog", "unknown_field"], 3);
    let rejection = &results["programs"][0]["rejection"];
    assert!(rejection["hint"].as_str().unwrap().contains("CO-RE"), "{rejection}");
    assert!(rejection["at"]["source"].as_str().unwrap().contains("no_such_field"), "{rejection}");
}

#[test]
fn a_program_past_the_limit_has_its_loop_on_top() {
    guest_only!();
    let results = verify(&Scratch::new(), &[&workload("rejected.bpf.o"), "--prog", "too_large"], 3);
    let program = &whole_programs(&results)[0];
    assert_eq!(
        (&program["walked"], &program["rejection"]["too_large"]),
        (&1_000_001.into(), &true.into())
    );
    assert_eq!(results["lines"][0]["source"], "STEPS(100);");
    let top = &program["loops"][0];
    assert!(top["source"].as_str().unwrap().starts_with("for (u32 turn"), "{top}");
    assert!(top["walked"].as_u64() > Some(999_900), "{top}");
}

#[test]
fn a_remark_is_not_part_of_the_reason() {
    let results =
        verify(&Scratch::new(), &[&workload("verify_cases.bpf.o"), "--prog", "untyped"], 3);
    let reason = results["programs"][0]["rejection"]["reason"].as_str().unwrap();
    assert!(reason.starts_with("invalid func") && !reason.contains("arg#0"), "{reason}");
}

#[test]
fn a_log_that_is_cut_keeps_the_fault_and_its_path() {
    let object = workload("rejected.bpf.o");
    let results =
        verify(&Scratch::new(), &[&object, "--prog", "unchecked_access", "--log-size", "1K"], 3);
    with(&list(&results["notices"]), "code", "verifier-log-cut");
    let rejection = &results["programs"][0]["rejection"];
    assert_eq!(rejection["at"]["source"], "return data[23]; // past the check");
    assert_eq!(line(&rejection["callers"], "read_protocol(")["function"], "unchecked_access");
    assert_eq!(line(&rejection["path"], "the way")["source"], "STEPS(4); // on the way");
    assert_eq!(rejection["path_has_start"], true);
}
