//! Frames that no loop runs, and those that are just being linked.

use super::{SCENES, for_each_python, outline, outlines_in_spin, playing, record, stacks, symbol};
use crate::support::{Scratch, guest};

for_each_python!(has_delegating_frames_below_the_code_that_throws);

fn has_delegating_frames_below_the_code_that_throws(python: &str) {
    let (scratch, rate) = (Scratch::new(), if guest().is_some() { "199" } else { "10000" });
    record(
        &scratch,
        &["-F", rate, "-m", "8M"],
        &[python],
        &playing(SCENES, &["throws", "flicker"]),
    );
    let mut all = stacks(&scratch, &[]);
    let thrown = "catch delegate delegate_again relay throw";
    assert_eq!(outlines_in_spin(&all), [format!("spin {thrown} throws <module>")]);

    let is_in_callback = |outline: &str| outline.contains("call_back");
    all.retain(|stack| is_in_callback(&outline(stack)));
    let (count, whole) = (all.len(), format!("nothing relay call_back {thrown} flicker <module>"));
    all.retain(|stack| !whole.ends_with(&outline(stack)) || !outline(stack).ends_with("<module>"));
    let unmarked = all.iter().find(|it| it.last().map(symbol) != Some("[incomplete]"));
    assert_eq!(unmarked.map(|stack| outline(stack)), None);
    assert!(count >= 5 && all.len() <= 2 + count / 50, "{} of {count}", all.len());
}
