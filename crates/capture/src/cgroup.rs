//! Finding cgroups by name and id.
