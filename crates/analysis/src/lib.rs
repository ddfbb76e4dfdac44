//! Replays a recording into resolved samples and profiles.
