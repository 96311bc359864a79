//! The two databases.

mod checkpoints;
pub mod postgres;
pub mod sqlite;
mod wal;
