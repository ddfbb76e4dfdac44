//! The page's data, which `assets/data.js` unpacks.
//!
//! It is gzip in base64, so no name can end its `<script>` element. Inside are LEB128 numbers:
//! the length of a JSON object, that object, and then columns. For the nodes of the call tree in
//! pre-order: how many levels to climb from the node before to reach the parent, and the function.
//! For each view, the number of its rows, and for those: the step from the node of the row before,
//! the thread, and the cost.

use std::io::{self, Write};

use analysis::tree::{Leaf, Tree};
use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::encode_varint;

pub fn pack(
    description: &serde_json::Value,
    tree: &Tree,
    views: Vec<Vec<Leaf>>,
) -> io::Result<String> {
    let json = serde_json::to_vec(description)?;
    let mut bytes = Vec::new();
    encode_varint(json.len() as u64, &mut bytes);
    bytes.extend(json);

    let order = tree.preorder();
    let mut places = vec![0; order.len()];
    let mut depth_before = 0;
    for (&(node, depth), place) in order.iter().zip(0..) {
        places[node as usize] = place;
        encode_varint((depth_before + 1 - depth).into(), &mut bytes);
        depth_before = depth;
    }
    for &(node, _) in &order {
        encode_varint(tree.nodes()[node as usize].frame.into(), &mut bytes);
    }
    for mut rows in views {
        rows.iter_mut().for_each(|row| row.node = places[row.node as usize]);
        rows.sort_unstable();
        rows.dedup_by(|row, kept| {
            let is_same = (row.node, row.thread) == (kept.node, kept.thread);
            kept.cost = kept.cost.saturating_add(if is_same { row.cost } else { 0 });
            is_same
        });
        encode_varint(rows.len() as u64, &mut bytes);
        let mut node_before = 0;
        for &Leaf { node, .. } in &rows {
            encode_varint((node - node_before).into(), &mut bytes);
            node_before = node;
        }
        rows.iter().for_each(|row| encode_varint(row.thread.into(), &mut bytes));
        rows.iter().for_each(|row| encode_varint(row.cost, &mut bytes));
    }

    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
    gzip.write_all(&bytes)?;
    Ok(base64::engine::general_purpose::STANDARD.encode(gzip.finish()?))
}
