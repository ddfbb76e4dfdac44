//! Finds each line of an old listing in a new one.

use rustc_hash::FxHashMap;

/// Longer listings are matched by text alone, since the table for their order grows too large.
const LARGEST_TABLE: usize = 4 << 20;

/// For each old line, the index of the new line that it became. Lines are matched by their text
/// and order, then by their text alone (moved), then by their place between matches (edited).
pub fn align(old: &[&str], new: &[&str]) -> Vec<Option<usize>> {
    let squeeze = |lines: &[&str]| -> Vec<String> {
        lines.iter().map(|line| line.split_whitespace().collect()).collect()
    };
    let (old, new) = (squeeze(old), squeeze(new));
    let in_order = common_subsequence(&old, &new);
    let mut partners = vec![None; old.len()];
    let mut is_taken = vec![false; new.len()];
    for &(from, to) in &in_order {
        partners[from] = Some(to);
        is_taken[to] = true;
    }

    let mut free: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
    for to in (0..new.len()).rev().filter(|&to| !is_taken[to]) {
        free.entry(&new[to]).or_default().push(to);
    }
    for (text, partner) in old.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
        *partner = free.get_mut(text.as_str()).and_then(Vec::pop);
        if let Some(to) = *partner {
            is_taken[to] = true;
        }
    }

    let mut start = (0, 0);
    for end in in_order.into_iter().chain([(old.len(), new.len())]) {
        let gone: Vec<_> = (start.0..end.0).filter(|&from| partners[from].is_none()).collect();
        let come: Vec<_> = (start.1..end.1).filter(|&to| !is_taken[to]).collect();
        if gone.len() == come.len() {
            for (from, to) in gone.into_iter().zip(come) {
                partners[from] = Some(to);
            }
        }
        start = (end.0 + 1, end.1 + 1);
    }
    partners
}

fn common_subsequence(old: &[String], new: &[String]) -> Vec<(usize, usize)> {
    if old.len() * new.len() > LARGEST_TABLE {
        return Vec::new();
    }
    let mut longest = vec![vec![0_u16; new.len() + 1]; old.len() + 1];
    for from in (0..old.len()).rev() {
        for to in (0..new.len()).rev() {
            longest[from][to] = if old[from] == new[to] {
                longest[from + 1][to + 1] + 1
            } else {
                longest[from + 1][to].max(longest[from][to + 1])
            };
        }
    }
    let (mut from, mut to, mut pairs) = (0, 0, Vec::new());
    while from < old.len() && to < new.len() {
        if old[from] == new[to] {
            pairs.push((from, to));
            (from, to) = (from + 1, to + 1);
        } else if longest[from + 1][to] >= longest[from][to + 1] {
            from += 1;
        } else {
            to += 1;
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::align;

    #[test]
    fn lines_are_found_after_an_insertion_and_a_new_indent() {
        assert_eq!(align(&["a;", "b;"], &["new;", "a;", "\t b ;"]), [Some(1), Some(2)]);
    }

    #[test]
    fn equal_lines_are_told_apart_by_their_neighbours() {
        let partners = align(&["a", "n++", "b", "n++"], &["b", "n++"]);
        assert_eq!(partners, [None, None, Some(0), Some(1)]);
    }

    #[test]
    fn a_moved_line_is_found() {
        assert_eq!(align(&["a", "b", "c"], &["b", "c", "a"]), [Some(2), Some(0), Some(1)]);
    }

    #[test]
    fn an_edited_line_is_paired_only_when_there_is_no_doubt() {
        assert_eq!(align(&["a", "f(1)", "b"], &["a", "f(9)", "b"]), [Some(0), Some(1), Some(2)]);
        assert_eq!(align(&["a", "f(1)", "b"], &["a", "x", "y", "b"]), [Some(0), None, Some(3)]);
    }
}
