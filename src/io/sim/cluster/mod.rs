//! The production loops as turmoil runs them, and the clients that call them.

pub mod api_client;
pub mod clients;
pub mod nodes;
