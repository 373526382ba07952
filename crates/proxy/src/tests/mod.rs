//! The proxy, against servers that each test starts on loopback.

mod fixture;
mod git;
mod hosts;
mod registries;
mod server;
