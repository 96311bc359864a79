//! The leaves that touch a real machine.

pub mod ceilings;
pub mod channel;
pub mod client;
pub mod client_files;
mod clouds;
pub mod commands;
pub mod config;
pub mod driver;
pub mod generate;
pub mod haproxy;
pub mod import;
pub mod keepalived;
pub mod keys;
pub mod links;
pub mod log;
pub mod namespace;
pub mod netlink;
pub mod postgres;
pub mod privileges;
pub mod process;
pub mod programs;
pub mod service;
pub mod sqlite;
pub mod state_dir;
pub mod switch;
pub mod tls;
