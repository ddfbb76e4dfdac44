//! The page's data, which `assets/data.js` unpacks in the order that it was written.
//!
//! It is gzip in base64, so no name can end its `<script>` element. Inside are the length of a JSON
//! object, that object, and then columns of LEB128 numbers.

use std::io::{self, Write};

use analysis::slices::Pool;
use analysis::tree::Tree;
use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::encode_varint;

#[derive(Default)]
pub struct Columns(Vec<u8>);

impl Columns {
    pub fn number(&mut self, number: u64) {
        encode_varint(number, &mut self.0);
    }

    pub fn column(&mut self, numbers: impl IntoIterator<Item = impl Into<u64>>) {
        numbers.into_iter().for_each(|number| self.number(number.into()));
    }

    /// Numbers that never fall, each as the step from the one before.
    pub fn steps(&mut self, numbers: impl IntoIterator<Item = impl Into<u64>>) {
        let mut before = 0;
        for number in numbers.into_iter().map(Into::into) {
            self.number(number - std::mem::replace(&mut before, number));
        }
    }

    /// For the nodes in pre-order: how many levels to climb from the node before to reach the
    /// parent, and the label. Returns each node's place in that order.
    pub fn tree(&mut self, tree: &Tree) -> Vec<u32> {
        let order = tree.preorder();
        let (mut places, mut depth_before) = (vec![0; order.len()], 0);
        self.number(order.len() as u64);
        for (&(node, depth), place) in order.iter().zip(0..) {
            places[node as usize] = place;
            self.number((depth_before + 1 - depth).into());
            depth_before = depth;
        }
        self.column(order.iter().map(|&(node, _)| tree.nodes()[node as usize].frame));
        places
    }

    pub fn pool(&mut self, pool: &Pool) {
        let slices = || pool.slices.iter().filter(|(_, sums)| **sums != (0, 0));
        self.number(slices().count() as u64);
        self.steps(slices().map(|(&slice, _)| slice));
        // The lowest bit is the sign.
        self.column(slices().map(|(_, &(time, _))| time.unsigned_abs() << 1 | u64::from(time < 0)));
        self.column(slices().map(|(_, &(_, period))| period));
    }

    pub fn pack(self, description: &serde_json::Value) -> io::Result<String> {
        let (json, mut length) = (serde_json::to_vec(description)?, Self::default());
        length.number(json.len() as u64);
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
        [length.0, json, self.0].iter().try_for_each(|bytes| gzip.write_all(bytes))?;
        Ok(base64::engine::general_purpose::STANDARD.encode(gzip.finish()?))
    }
}
