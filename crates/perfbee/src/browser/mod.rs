//! The terminal browser that `top` and `report` share.
