//! What a value looks like in a request or a reply, as JSON Schema.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::*;

pub trait Shape {
    fn shape() -> Value;
}

macro_rules! shapes {
    ($($(<$($parameter:ident $(: $bound:ident)?),+>)? for $type:ty => $shape:expr;)+) => {$(
        impl$(<$($parameter $(: $bound)?),+>)? Shape for $type {
            fn shape() -> Value {
                $shape
            }
        }
    )+};
}

shapes! {
    for Value => json!({});
    for bool => json!({ "type": "boolean" });
    for &str => json!({ "type": "string" });
    for String => <&str>::shape();
    for IpAddr => json!({ "type": "string", "anyOf": [{ "format": "ipv4" }, { "format": "ipv6" }] });
    for IpNet => <&str>::shape();
    for Ciphers => <&str>::shape();
    for Description => Name::shape();
    for HttpVersion => json!({ "type": "number", "enum": [Self::V1_0.number(), Self::V1_1.number()] });
    for IpProtocol => <&str>::shape();
    for Tags => Vec::<Name>::shape();
    for TlsVersions => Vec::<TlsVersion>::shape();
    for AlpnProtocols => Vec::<AlpnProtocol>::shape();
    for InsertHeaders => json!({
        "type": "object",
        "propertyNames": InsertedHeader::shape(),
        "additionalProperties": { "type": "string", "pattern": "^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])$" },
    });
    for AddressRange => json!({ "type": "object" });
    for FixedIp => json!({ "type": "object" });
    for HostRoute => json!({ "type": "object" });
    for [(); 0] => json!({ "type": "array", "maxItems": 0 });
    for u8 => u64::shape();
    for i32 => json!({ "type": "integer" });
    for u16 => u64::shape();
    for u32 => u64::shape();
    for usize => u64::shape();
    for u64 => json!({ "type": "integer", "minimum": 0 });
    for f64 => json!({ "type": "number" });
    <R> for Id<R> => json!({ "type": "string", "format": "uuid" });
    <T: Shape> for &T => T::shape();
    <T: Shape> for Option<T> => json!({ "anyOf": [T::shape(), { "type": "null" }] });
    <T: Shape> for Vec<T> => json!({ "type": "array", "items": T::shape() });
    <T: Shape> for [T; 1] => Vec::<T>::shape();
    <T: Shape> for BTreeSet<T> => Vec::<T>::shape();
    <K, T: Shape> for BTreeMap<K, T> => json!({ "type": "object", "additionalProperties": T::shape() });
}
