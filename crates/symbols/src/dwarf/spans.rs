//! Ranges of addresses that may overlap, as those of folded functions do.

use std::ops::Range;

pub struct Spans<T>(Vec<Span<T>>);

struct Span<T> {
    range: Range<u64>,
    /// The highest end among this span and those before it.
    reach: u64,
    value: T,
}

impl<T> Spans<T> {
    pub fn new(mut spans: Vec<(Range<u64>, T)>) -> Self {
        // A search goes backwards, and should meet equals in the order given.
        spans.reverse();
        spans.sort_by_key(|(range, _)| range.start);
        let mut reach = 0;
        let spans = spans.into_iter().map(|(range, value)| {
            reach = range.end.max(reach);
            Span { range, reach, value }
        });
        Self(spans.collect())
    }

    /// Those that hold `address`, the nearest start first.
    pub fn at(&self, address: u64) -> impl Iterator<Item = &T> {
        let before = &self.0[..self.0.partition_point(|span| span.range.start <= address)];
        let near = before.iter().rev().take_while(move |span| span.reach > address);
        near.filter(move |span| span.range.end > address).map(|span| &span.value)
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range<u64>> {
        self.0.iter().map(|span| &span.range)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_every_span_that_holds_an_address() {
        let spans = super::Spans::new(vec![(4..6, 'a'), (0..9, 'b'), (4..6, 'c'), (2..3, 'd')]);
        let at = |address| spans.at(address).collect::<String>();
        assert_eq!([at(2), at(5), at(6), at(9)], ["db", "acb", "b", ""]);
    }
}
