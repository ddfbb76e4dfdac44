//! `perfbee export`.

mod command;
mod formats;
mod page;
mod viewers;
