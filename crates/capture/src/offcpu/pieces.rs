//! Gathers the pieces of whole stacks, which come ahead of their messages, from all CPUs at once.

use rustc_hash::FxHashMap;

use super::skeleton::types::message_kind;
use crate::source::UserStack;

/// The bits of a serial that count the copies of one kind on one CPU.
const COUNT: u64 = 0xffff_ffff_ff00;

/// The latest copy of each kind on each CPU, with its serial.
#[derive(Default)]
pub struct Pieces(FxHashMap<u64, (u64, UserStack)>);

impl Pieces {
    /// Returns `false` if the message is something else.
    pub fn add(&mut self, message: &[u8]) -> bool {
        let serial = message.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        if serial & u64::from(message_kind::MESSAGE_PIECE.0) == 0 {
            return false;
        }
        let latest = self.0.entry(serial & !COUNT).or_default();
        // The message of the one before found no room.
        if latest.0 != serial {
            *latest = (serial, UserStack::default());
        }
        latest.1.add_piece(message);
        true
    }

    /// Empty if none of its pieces found room.
    pub fn take(&mut self, serial: u64) -> UserStack {
        let latest = self.0.remove(&(serial & !COUNT)).filter(|latest| latest.0 == serial);
        latest.unwrap_or_default().1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(serial: u64, address: u64) -> Vec<u8> {
        [serial, 0, 0, address, 8 << 32, 0].map(u64::to_le_bytes).concat()
    }

    #[test]
    fn a_stack_gets_no_piece_of_another_cpu_or_of_a_lost_message() {
        let (lost, own, other_cpu) = (0x180, 0x280, 1 << 48 | 0x280);
        let mut pieces = Pieces::default();
        for (serial, address) in [(lost, 1), (own, 2), (other_cpu, 3), (own, 4)] {
            assert!(pieces.add(&piece(serial, address)));
        }
        let mut starts = |serial| -> Vec<u64> {
            pieces.take(serial).copy().memory.iter().map(|piece| piece.start).collect()
        };
        assert_eq!(starts(own), [2, 4]);
        assert_eq!(starts(other_cpu + 0x100), []);
    }
}
