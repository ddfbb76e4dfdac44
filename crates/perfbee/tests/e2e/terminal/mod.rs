//! `top` and the report browser, in tmux.
