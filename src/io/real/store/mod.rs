//! The two databases.

pub mod postgres;
pub mod sqlite;
mod wal;
