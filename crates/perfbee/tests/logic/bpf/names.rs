//! Programs whose names agree in the 15 characters that the kernel keeps.

use perfdata::extension::{BpfMap, BpfRecord, BpfTailCall};
use synthetic::{Program, Synthetic, XDP};

use crate::common::Scratch;
use crate::common::json::{annotations, list, rows, samples, with};

const V4: &str = "classify_incomi#4444444444444444";
const V6: &str = "classify_incomi#6666666666666666";

/// Two copies of one program, another with the same name, and one that has its name to itself.
fn colliding(second_tag: u8) -> Scratch {
    let mut file = Synthetic::new();
    let programs = [
        ("classify_incomi", 0x44, 30),
        ("classify_incomi", 0x44, 20),
        ("classify_incomi", second_tag, 40),
        ("classify_outgoi", 0x77, 10),
    ];
    for (id, (name, tag, count)) in (1..).zip(programs) {
        file.load(&Program::new(id, XDP, name).with_tag(tag)).samples(count, &[name]);
    }
    Scratch::with(&file)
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

#[test]
fn diff_finds_the_edited_one_of_them_again() {
    let sides = [colliding(0x66), colliding(0x99)];
    let [old, new] = sides.each_ref().map(|it| it.path("perf.data").display().to_string());
    let programs = list(&sides[0].ok(&["diff", "--json", &old, &new]).json()["programs"]);
    let mut names: Vec<_> = programs.iter().map(|it| it["prog"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["classify_incomi", V4, "classify_outgoi"]);
}

#[test]
fn maps_with_one_cut_name_are_told_apart_by_their_ids() {
    let mut file = Synthetic::new();
    file.load(&Program::new(9, XDP, "target"));
    // Two copies of a program with two tables each.
    for (id, map_ids) in [(1, [11, 12]), (2, [21, 22])] {
        for (slot, map) in (0..).zip(map_ids) {
            let name = "stages_of_incom".into();
            file.bpf(BpfRecord::Map(BpfMap { id: map, kind: 3, name, ..Default::default() }));
            file.bpf(BpfRecord::TailCall(BpfTailCall { map, slot, program: 9, time: 1 }));
        }
        let mut entry = Program::new(id, XDP, "entry");
        entry.map_ids = map_ids.into();
        file.load(&entry);
    }
    file.samples(1, &["1!entry"]);
    let (programs, _) = rows(&Scratch::with(&file), "prog", &[]);
    let calls = list(&with(&programs, "prog", "entry")["tail_calls"]);
    let tables: Vec<_> = calls.iter().map(|call| &call["table"]).collect();
    assert_eq!(tables, ["stages_of_incom#11", "stages_of_incom#12"]);
}

#[test]
fn a_copy_that_was_not_saved_is_the_same_function() {
    let (program, mut file) =
        (Program::new(1, XDP, "brief").with_code(&["brief:3"]), Synthetic::new());
    file.load(&program).samples(6, &["1!brief"]);
    file.load_unsaved(&program.copy(2)).samples(4, &["2!brief"]);
    let scratch = Scratch::with(&file);
    let (functions, _) = rows(&scratch, "symbol", &[]);
    assert_eq!((functions.len(), samples(&functions)), (1, 10), "{functions:?}");
}
