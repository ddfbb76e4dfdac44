//! The manual's tables of notices against the program's.

use std::collections::BTreeSet;

use analysis::NoticeCode;
use strum::VariantNames;

use crate::common::markdown::{checkout, lines, pages};

/// The first cell of each row of the tables whose first heading is `code`.
fn documented() -> BTreeSet<String> {
    let mut codes = BTreeSet::new();
    for page in pages(&checkout().join("docs")) {
        let mut is_of_codes = false;
        for (_, line) in lines(&page) {
            is_of_codes = line.starts_with("| code |") || is_of_codes && line.starts_with('|');
            let cell = line.split('|').nth(1).filter(|_| is_of_codes).unwrap_or_default();
            codes.extend(cell.split('`').skip(1).step_by(2).map(String::from));
        }
    }
    codes
}

#[test]
fn the_manual_has_each_code_and_no_other() {
    let known: BTreeSet<_> = NoticeCode::VARIANTS.iter().map(|code| code.to_string()).collect();
    let documented = documented();
    assert_eq!(Vec::from_iter(known.difference(&documented)), [""; 0], "not in the manual");
    assert_eq!(Vec::from_iter(documented.difference(&known)), [""; 0], "only in the manual");
}
