//! What a value looks like in a request or a reply, as JSON Schema.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::*;
use crate::time::Timestamp;

pub trait Schema {
    fn schema() -> Value;
}

pub fn schema_of_value<T: Schema>(_: &T) -> Value {
    T::schema()
}

/// Of an object that has no other fields than these.
pub(super) fn object_schema(fields: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": fields, "required": required, "additionalProperties": false })
}

macro_rules! schemas {
    ($($(<$($parameter:ident $(: $bound:ident)?),+>)? for $type:ty => $schema:expr;)+) => {$(
        impl$(<$($parameter $(: $bound)?),+>)? Schema for $type {
            fn schema() -> Value {
                $schema
            }
        }
    )+};
}

schemas! {
    for Value => json!({});
    for bool => json!({ "type": "boolean" });
    for &str => json!({ "type": "string" });
    for String => <&str>::schema();
    for IpAddr => json!({ "type": "string", "anyOf": [{ "format": "ipv4" }, { "format": "ipv6" }] });
    for IpNet => <&str>::schema();
    for Ciphers => <&str>::schema();
    for Description => Name::schema();
    for HttpVersion => json!({ "type": "number", "enum": [Self::V1_0.number(), Self::V1_1.number()] });
    for IpProtocol => <&str>::schema();
    for Mac => <&str>::schema();
    for PemText => <&str>::schema();
    for Prefix => <&str>::schema();
    for Timestamp => <&str>::schema();
    for Tags => Vec::<Name>::schema();
    for TlsVersions => Vec::<TlsVersion>::schema();
    for AlpnProtocols => Vec::<AlpnProtocol>::schema();
    for InsertHeaders => json!({
        "type": "object",
        "propertyNames": InsertedHeader::schema(),
        "additionalProperties": { "type": "string", "pattern": "^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])$" },
    });
    for AddressRange => json!({ "type": "object" });
    for FixedIp => json!({ "type": "object" });
    for HostRoute => json!({ "type": "object" });
    for [(); 0] => json!({ "type": "array", "maxItems": 0 });
    for u8 => u64::schema();
    for i32 => json!({ "type": "integer" });
    for u16 => u64::schema();
    for u32 => u64::schema();
    for usize => u64::schema();
    for u64 => json!({ "type": "integer", "minimum": 0 });
    for f64 => json!({ "type": "number" });
    <R> for Id<R> => json!({ "type": "string", "format": "uuid" });
    <T: Schema> for &T => T::schema();
    <T: Schema> for Option<T> => json!({ "anyOf": [T::schema(), { "type": "null" }] });
    <T: Schema> for Vec<T> => json!({ "type": "array", "items": T::schema() });
    <T: Schema> for [T; 1] => Vec::<T>::schema();
    <T: Schema> for BTreeSet<T> => Vec::<T>::schema();
    <K, T: Schema> for BTreeMap<K, T> => json!({ "type": "object", "additionalProperties": T::schema() });
}
