//! Every view gives one figure for one function.

use synthetic::{Binary, PERIOD, Program, Synthetic, XDP};

use crate::common::Scratch;
use crate::common::chromium::Chromium;
use crate::common::views::agreed_periods;

#[test]
fn all_views_agree_on_native_functions_and_on_the_copies_of_a_program() {
    let (scratch, mut file) = (Scratch::new(), Synthetic::new());
    let app = Binary::write(scratch.path("app"), &["main:5", "work:11", "hash:2 in work:12"]);
    let filter = Program::new(1, XDP, "filter").with_code(&["filter:20", "parse:8"]);
    file.load(&filter).load(&filter.copy(2)).thread(1, 1, "app").map(&app);
    file.samples(1, &["work:11", "work:11", "main"]).samples(2, &["hash:2 in work:12", "main"]);
    file.samples(4, &["1!parse", "1!filter", "hash:2 in work:12", "main"]);
    file.samples(8, &["2!parse", "2!filter", "main"]).samples(16, &["2!filter", "main"]);
    file.samples(32, &["helper", "1!filter", "main"]).save(scratch.path("perf.data"));

    let mut page = Chromium::start();
    let names = ["main", "work", "filter", "parse", "helper", "hash"];
    let real = [[0, 63], [3, 7], [16, 60], [12, 12], [32, 32]];
    // Without a flag, only `report` reads a binary's DWARF, and only it has a row for `hash`.
    for (flags, hash) in
        [(&[][..], None), (&["--inline"], Some([0, 6])), (&["--no-inline"], Some([0, 0]))]
    {
        let expected: Vec<_> =
            real.into_iter().chain(hash).map(|it| it.map(|n| n * PERIOD)).collect();
        assert_eq!(
            agreed_periods(&scratch, &mut page, flags, &names[..expected.len()]),
            expected,
            "{flags:?}"
        );
    }
}
