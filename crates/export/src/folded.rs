//! One line for each stack: `thread;caller;callee COST`.

use std::io::{self, Write};

use analysis::text::printable;
use analysis::tree::{Detail, Tree};
use analysis::{Selected, Total};

use crate::about;

pub fn write(selected: &Selected, out: &mut impl Write) -> io::Result<()> {
    let mut tree = Tree::new(Detail::Containers);
    let ends = tree.add(selected);
    let costs = tree.own_costs(ends.into_iter().map(|(node, row)| (node, row.total())));

    // The format has no comments, but every reader takes a stack that costs nothing.
    for notice in analysis::Shown::of_stacks(selected).notices(selected.recording) {
        writeln!(out, "[{}] 0", escape(&about::notice_line(&notice).replace(';', ",")))?;
    }
    let names: Vec<_> = tree.labels().iter().map(|label| escape(&label.name)).collect();
    let (mut line, mut lengths) = (String::new(), vec![0]);
    for (node, depth) in tree.preorder().into_iter().skip(1) {
        lengths.truncate(depth as usize);
        line.truncate(lengths[lengths.len() - 1]);
        if depth > 1 {
            line.push(';');
        }
        line.push_str(&names[tree.nodes()[node as usize].frame as usize]);
        lengths.push(line.len());
        if costs[node as usize] != Total::default() {
            writeln!(out, "{line} {}", costs[node as usize].period)?;
        }
    }
    Ok(())
}

fn escape(name: &str) -> String {
    let mut name = printable(name).replace(';', r"\x3b");
    // Some readers take such a line for a comment.
    if name.starts_with('#') {
        name.replace_range(..1, r"\x23");
    }
    // They would take a last word that is a number for a second cost.
    if let Some((start, word)) = name.trim_end().rsplit_once(' ')
        && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        name = format!(r"{start}\x20{word}");
    }
    if name.trim().is_empty() { analysis::UNKNOWN.into() } else { name }
}

#[cfg(test)]
mod tests {
    use super::escape;

    #[test]
    fn names_cannot_be_taken_for_syntax() {
        assert_eq!(escape("a;b\nc"), r"a\x3bb\nc");
        assert_eq!(escape("# worker 12"), r"\x23 worker\x2012");
        assert_eq!(escape("operator new"), "operator new");
    }
}
