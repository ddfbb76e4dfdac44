//! The commands that the guides show.
