//! Exports, checked by their real readers.
