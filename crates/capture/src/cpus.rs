//! CPU lists.
