//! Event names, and opening the events they stand for.
