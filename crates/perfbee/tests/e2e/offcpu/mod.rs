//! Wall-clock time.
