//! What reading makes of BPF programs.

mod dispatch;
mod names;

use perfdata::record::Ksymbol;
use synthetic::{Program, Synthetic, XDP};

use crate::common::Scratch;
use crate::common::json::{annotations, lines, rows, with};

#[test]
fn copies_of_a_program_share_their_functions_and_lines() {
    let code = ["filter:20 | count++;", "filter:21 | parse();", "parse:5 | return 1;"];
    let (mut file, filter) = (Synthetic::new(), Program::new(7, XDP, "filter").with_code(&code));
    file.load(&filter).load(&filter.copy(8));
    file.samples(1, &["7!filter:20"]).samples(2, &["8!filter:20"]);
    file.samples(7, &["parse:5", "filter:21"]);
    let scratch = Scratch::with(&file);
    let (programs, notices) = rows(&scratch, "prog", &[]);
    assert_eq!([&programs[0]["samples"], &programs[0]["copies"]], [10, 2]);
    assert_eq!(notices, [] as [serde_json::Value; 0]);
    let lines = lines(&annotations(&scratch, &["filter"]).0);
    for (text, number, samples) in [("count++;", 20, 3), ("return 1;", 5, 7)] {
        let line = with(&lines, "source", text);
        assert_eq!([&line["line"], &line["samples"]], [number, samples]);
    }
}

/// perf stores the kernel's records as they come.
#[test]
fn a_trampoline_that_claims_a_page_is_read_as_ending_at_its_neighbours() {
    let (mut file, page) = (Synthetic::new(), 0xffff_ffff_c000_0000);
    let code = [
        (0x800, 64, "bpf_prog_0_older"),
        (0, 4096, "bpf_trampoline_1"),
        (0x400, 64, "bpf_prog_0_later"),
    ];
    for (offset, len, name) in code {
        file.time += 1;
        let (address, name) = (page + offset, name.as_bytes());
        let symbol = Ksymbol { address, len, kind: Ksymbol::BPF, unregister: false, name };
        file.records.ksymbol(&symbol, file.now());
    }
    for (offset, ..) in code {
        file.sample_at(&[page + offset + 8]);
    }
    let samples = Scratch::with(&file).ok(&["script", "--json"]).json_lines();
    let found: Vec<_> = samples.iter().map(|sample| sample["stack"][0]["symbol"].clone()).collect();
    assert_eq!(found, code.map(|(.., name)| name));
}
