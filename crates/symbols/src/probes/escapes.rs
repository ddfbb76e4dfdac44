//! The code that runs first once an exception, a panic or a longjmp has cut the stack back.

use std::ops::Range;

use super::code::{Code, Step, step};

/// The frame that catches calls one of these at once: in C++, Rust and Go.
const CATCHERS: [&str; 4] = [
    "__cxa_begin_catch",
    "std::panicking::try::cleanup",
    "std::panicking::catch_unwind::cleanup",
    "runtime.deferreturn",
];
const LONGJMPS: [&str; 3] = ["longjmp", "siglongjmp", "__longjmp_chk"];

pub fn find(code: &Code<'_>, named: impl Fn(&str) -> Vec<Range<u64>>) -> Vec<u64> {
    let mut found: Vec<_> =
        CATCHERS.into_iter().flat_map(&named).map(|it| code.entry(&it)).collect();
    // A longjmp ends in a computed jump, in a function of its own that has no public name.
    for longjmp in LONGJMPS.into_iter().flat_map(&named) {
        let own = code.instructions(&longjmp);
        let callees = own.iter().filter_map(|it| match step(it) {
            Step::Call(target) => code.function_at(target),
            _ => None,
        });
        let below: Vec<_> = callees.flat_map(|callee| code.instructions(&callee)).collect();
        let jumps = own.iter().chain(&below).filter(|it| step(it) == Step::ComputedJump);
        found.extend(jumps.map(|it| it.address));
    }
    code.offsets(found)
}
