//! Machine code as text, for either architecture on either host.
