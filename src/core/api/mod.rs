//! Every request as a Rust type. The rules, the OpenAPI document, `apply`, `export` and `import` all start from these.
//!
//! A request is parsed before it reaches the controller's loop, and parsing never fails. A field that is wrong keeps
//! its complaint until a rule reads it. So a caller who may not see a load balancer is told that, and not what else is
//! wrong with the request.

#[macro_use]
mod macros;

mod administration;
mod common;
mod field;
mod identity;
mod l7;
mod listener;
mod load_balancer;
mod member;
mod monitor;
mod network;
mod offer;
mod pool;
mod reader;
mod router;
mod schema;
mod secret;
mod security;
mod setting;
#[cfg(test)]
mod tests;
mod tree;
mod v1;

use std::any::Any;
use std::sync::Arc;

pub use administration::*;
pub use common::*;
pub use field::*;
pub use identity::*;
pub use l7::*;
pub use listener::*;
pub use load_balancer::*;
pub use member::*;
pub use monitor::*;
pub use network::*;
pub use offer::*;
pub use pool::*;
pub use reader::{Reader, Unknown};
pub use router::*;
pub use schema::{ObjectSchema, either, field_names, list_of, schema_of};
pub use secret::*;
pub use security::*;
pub use setting::Setting;
pub use tree::*;
pub use v1::*;

use crate::model::Fields;

/// A whole request, a group of its fields, or one field. `request!` implements it for the first two.
///
/// `name` is that of the field. A group has no use for it, since its fields stand beside those of the struct that has it.
pub trait Request: Sized + Send + Sync + 'static {
    fn parse(reader: &mut Reader, name: &'static str) -> Self;

    fn describe(schema: &mut ObjectSchema, name: &'static str);

    /// Whether the client has left all of it out.
    fn is_absent(&self) -> bool;

    /// Shows `visitor` each valid value, at any depth.
    fn visit_values(&self, visitor: &mut dyn FnMut(&dyn Any));
}

pub fn parse<T: Request>(fields: &Fields) -> Arc<T> {
    Arc::new(T::parse(&mut Reader::new(fields, false), ""))
}

/// Like [`parse`], but new records may bring their ids and times, as they do from another cloud.
pub fn parse_verbatim<T: Request>(fields: &Fields) -> Arc<T> {
    Arc::new(T::parse(&mut Reader::new(fields, true), ""))
}
