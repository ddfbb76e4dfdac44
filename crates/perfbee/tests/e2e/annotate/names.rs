//! Programs whose names agree in the 15 characters that the kernel keeps.

use perfdata::Features;

use super::made_up::XDP;
use super::*;
use crate::reading::crafted::Crafted;

const V4: &str = "classify_incomi#4444444444444444";
const V6: &str = "classify_incomi#6666666666666666";

/// Two copies of one program, another with the same name, and one that has its name to itself.
fn colliding(second_tag: u8) -> Scratch {
    let mut crafted = Crafted::new();
    let programs = [
        ("classify_incomi", 0x44, 30),
        ("classify_incomi", 0x44, 20),
        ("classify_incomi", second_tag, 40),
        ("classify_outgoi", 0x77, 10),
    ];
    for (id, (name, tag, _)) in (1..).zip(programs) {
        crafted.program(id, XDP, name, tag);
    }
    (1..).zip(programs).for_each(|(id, (.., samples))| crafted.program_samples(samples, id));
    crafted.save_with(Features { arch: Some("x86_64".into()), ..Features::default() })
}

#[test]
fn programs_with_one_cut_name_are_told_apart_by_their_tags() {
    let scratch = colliding(0x66);
    let (programs, _) = rows(&scratch, "prog", &[]);
    let folded = scratch.ok(&["export", "--format", "folded"]).stdout;
    for (name, count, copies) in [(V4, 50, 2), (V6, 40, 1), ("classify_outgoi", 10, 1)] {
        let row = with(&programs, "prog", name);
        assert_eq!((samples([row]), &row["copies"]), (count, &copies.into()));
        assert!(folded.contains(&format!(";{name} {count}000\n")), "{folded}");
    }
    let found = |name| {
        let shown = annotations(&scratch, &[name]).0;
        shown.iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(found(V6), [V6]);
    assert_eq!(found("bpf_prog_6666666666666666_classify_incomi"), [V6]);
    assert_eq!(found("classify_incomi"), [V4, V6]);
    assert_eq!(found("classify_outgoing_v4"), ["classify_outgoi"]);
}
