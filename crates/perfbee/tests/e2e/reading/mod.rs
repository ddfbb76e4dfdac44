//! `report` and `script` on anyone's recordings.
