//! The crate against servers that the tests start.
