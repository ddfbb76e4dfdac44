//! The rows of the page. Each event is a part, which all views that show it share. A view of spans
//! has one of its own.

use analysis::slices::{SliceCost, Slices, WaitGroup};
use analysis::tree::{Leaf, Tree};
use analysis::waits::Lengths;
use analysis::{Numbering, slot};

use super::pack::Columns;

/// A count of waits is stored in so many parts of one.
const COUNT_SCALE: f64 = 65_536.0;

#[derive(Default)]
pub struct Part {
    pub event: Option<usize>,
    pub leaves: Vec<Leaf>,
    /// One for each leaf.
    pub sites: Vec<u32>,
    /// Where the profile that was sliced has each leaf, if it does.
    pub sliced_rows: Vec<u32>,
    /// Otherwise, the waits of the leaves.
    pub waits: Vec<WaitGroup>,
}

/// By label: the sites of the stacks that end in it. A row names its site by its place among
/// these, which takes far fewer bits.
pub type SitesOfLabels = Vec<Numbering<u32>>;

impl Part {
    /// Rows that the page cannot tell apart become one. `places` has the nodes' pre-order.
    pub fn write(
        &self,
        (tree, places): (&Tree, &[u32]),
        slices: &Slices,
        sites: &mut SitesOfLabels,
        out: &mut Columns,
    ) {
        let key = |(at, leaf): (usize, &Leaf)| {
            let label = tree.nodes()[leaf.node as usize].frame;
            let site = slot(sites, label as usize).index_of(&self.sites[at]);
            ((places[leaf.node as usize], leaf.thread, site), at)
        };
        let mut keys: Vec<_> = self.leaves.iter().enumerate().map(key).collect();
        keys.sort_unstable();
        let rows: Vec<_> = keys.chunk_by(|a, b| a.0 == b.0).collect();
        let (mut untimed, mut merged) = (vec![0_u64; rows.len()], Vec::new());
        let mut of_leaves = vec![0; keys.len()];
        for (alike, row) in rows.iter().zip(0_u32..) {
            for &(_, at) in *alike {
                of_leaves[at] = row;
                untimed[row as usize] = untimed[row as usize].saturating_add(self.leaves[at].cost);
                if let Some(&sliced) = self.sliced_rows.get(at) {
                    *slot(&mut merged, sliced as usize) = Some(row);
                }
            }
        }
        // A page can have dozens of parts that were not sliced.
        let slices = if merged.is_empty() { &Slices::default() } else { slices };
        let row_of = |sliced: u32| merged.get(sliced as usize).copied().flatten();

        let costs =
            slices.costs.iter().filter_map(|it| Some(SliceCost { row: row_of(it.row)?, ..*it }));
        let mut costs: Vec<_> = costs.collect();
        costs.sort_unstable();
        costs.dedup_by(|cost, kept| {
            let is_same = (cost.row, cost.slice) == (kept.row, kept.slice);
            kept.period = kept.period.saturating_add(if is_same { cost.period } else { 0 });
            is_same
        });
        let mut counts = vec![0_u32; rows.len()];
        for &SliceCost { row, period, .. } in &costs {
            counts[row as usize] += 1;
            untimed[row as usize] = untimed[row as usize].saturating_sub(period);
        }

        out.number(rows.len() as u64);
        out.steps(rows.iter().map(|it| it[0].0.0));
        out.column(rows.iter().map(|it| it[0].0.1));
        out.column(rows.iter().map(|it| it[0].0.2));
        out.column(untimed);
        out.column(counts);
        for of_row in costs.chunk_by(|a, b| a.row == b.row) {
            out.steps(of_row.iter().map(|it| it.slice));
        }
        out.column(costs.iter().map(|it| it.period));
        let waits =
            slices.waits.iter().filter_map(|it| Some(WaitGroup { row: row_of(it.row)?, ..*it }));
        let own = self.waits.iter().map(|it| WaitGroup { row: of_leaves[it.row as usize], ..*it });
        write_waits(waits.chain(own).collect(), out);
    }
}

fn write_waits(mut waits: Vec<WaitGroup>, out: &mut Columns) {
    waits.sort_unstable_by_key(|it| (it.row, it.slices, it.longest, it.count.to_bits()));
    waits.dedup_by(|group, kept| {
        let key = |it: &WaitGroup| (it.row, it.slices, Lengths::bucket(it.longest));
        let is_same = key(group) == key(kept);
        if is_same {
            (kept.longest, kept.count) = (group.longest, kept.count + group.count);
        }
        is_same
    });
    out.number(waits.len() as u64);
    out.steps(waits.iter().map(|it| it.row));
    out.column(waits.iter().map(|it| it.slices.0 as u64));
    out.column(waits.iter().map(|it| (it.slices.1 - it.slices.0) as u64));
    out.column(waits.iter().map(|it| it.longest));
    out.column(waits.iter().map(|it| (it.count * COUNT_SCALE).round() as u64));
}
