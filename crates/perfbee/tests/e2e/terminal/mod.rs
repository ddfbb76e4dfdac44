//! The browser and `top`, in tmux.

mod files;

mod top;

use crate::annotate::line_of;

const SMALL: (u16, u16) = (80, 24);
const LARGE: (u16, u16) = (160, 50);

/// How the source screen shows the costly line of one of the functions of `three_lines`.
fn burning_line(cost: &str) -> String {
    let text = format!("BURN(value, {cost}_COST);");
    format!("{}  {text}", line_of("bpf/three_lines.bpf.c", &text))
}
