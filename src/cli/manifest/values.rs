//! Reading a setting's value as people write it in YAML. Each function's error is the rule that the value breaks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use lbaasd_core::model::{
    Bgp, Ciphers, DomainName, FixedResponse, FromField, HeaderEdits, InsertHeaders, Limit, Limited, Name,
    PersistenceKind, PoolWeight, Redirect, Seconds, Token, object,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The ways in which a file is more forgiving than the API.
#[derive(Clone, Copy)]
pub enum Spelling {
    Exact,
    /// A choice, in any letter case, and with '-' or '_'.
    Word,
    /// Text that YAML may have taken for something else.
    Text,
    /// Also yes, no, on and off.
    Flag,
}

impl Spelling {
    pub fn for_schema(schema: &Value) -> Self {
        match schema["type"].as_str() {
            Some("boolean") => Self::Flag,
            Some("string") if schema["enum"].is_array() => Self::Word,
            Some("string") => Self::Text,
            _ => Self::Exact,
        }
    }

    /// `strict` reads a value as the API does.
    pub fn read(self, value: Value, strict: fn(Value) -> Result<Value, String>) -> Result<Value, String> {
        match (self, &value) {
            (Self::Word, _) => {
                let given = value.as_str().unwrap_or_default().trim();
                let capitals = given.to_uppercase();
                strict(capitals.replace(['-', ' '], "_").into())
                    .or_else(|_| strict(capitals.replace('_', "-").into()))
                    .or_else(|_| strict(given.into()))
            }
            // Its last zeros are lost by now.
            (Self::Text, Value::Number(number)) if number.is_f64() => Err("must be put in quotes".into()),
            (Self::Text, Value::Number(_) | Value::Bool(_)) => strict(value.to_string().into()),
            (Self::Flag, Value::String(text)) => match text.to_lowercase().as_str() {
                "yes" | "on" => Ok(true.into()),
                "no" | "off" => Ok(false.into()),
                _ => strict(value),
            },
            _ => strict(value),
        }
    }
}

pub fn exact<T: FromField + Serialize>(value: Value) -> Result<Value, String> {
    T::from_field(value).map(|value| json!(value))
}

pub fn word<T: FromField + Serialize>(value: Value) -> Result<Value, String> {
    Spelling::Word.read(value, exact::<T>)
}

pub fn text<T: FromField + Serialize>(value: Value) -> Result<Value, String> {
    Spelling::Text.read(value, exact::<T>)
}

pub fn flag(value: Value) -> Result<Value, String> {
    Spelling::Flag.read(value, exact::<bool>)
}

pub fn ciphers(value: Value) -> Result<Value, String> {
    let ciphers = Ciphers::from_field(value)?;
    ciphers.check_with_openssl()?;
    Ok(json!(ciphers))
}

/// One item may stand for a list of one.
pub fn listed(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { vec![value] }
}

pub fn texts(value: Value) -> Result<Value, String> {
    let mut seen = BTreeSet::new();
    listed(value).into_iter().filter(|item| seen.insert(item.to_string())).map(text::<Name>).collect()
}

pub fn sorted(list: Value) -> Value {
    let mut items = listed(list);
    items.sort_by_key(Value::to_string);
    items.into()
}

/// The API's object, or a list of the headers that are wanted.
pub fn headers(value: Value) -> Result<Value, String> {
    let switches: Map<String, Value> = match value {
        Value::Object(switches) => switches,
        names => listed(names).iter().map(|name| (name.as_str().unwrap_or_default().into(), true.into())).collect(),
    };
    let headers = InsertHeaders::from_field(switches.into())?;
    Ok(headers.enabled().map(|header| (header.as_str(), true)).collect())
}

/// What YAML may have taken for a number or a flag.
pub fn as_text(value: Value) -> Result<String, String> {
    String::from_field(Spelling::Text.read(value, Ok)?)
}

pub fn header_edits(mut edits: Value) -> Result<Value, String> {
    for (operation, headers) in edits.as_object_mut().into_iter().flatten() {
        if operation == "remove" && !headers.is_null() {
            *headers = listed(headers.take()).into();
        }
        for (name, value) in headers.as_object_mut().into_iter().flatten() {
            *value = as_text(value.take()).map_err(|rule| format!("has a '{name:.64}' that {rule}"))?.into();
        }
    }
    exact::<HeaderEdits>(edits)
}

pub fn acme_hosts(value: Value) -> Result<Value, String> {
    Ok(json!(BTreeSet::from_iter(Vec::<DomainName>::from_field(listed(value).into())?)))
}

pub fn redirect(mut redirect: Value) -> Result<Value, String> {
    if let Some(Value::String(scheme)) = redirect.get_mut("scheme") {
        scheme.make_ascii_lowercase();
    }
    exact::<Redirect>(redirect)
}

pub fn fixed_response(mut response: Value) -> Result<Value, String> {
    if let Some(body) = response.get_mut("body").filter(|body| !body.is_null()) {
        *body = as_text(body.take()).map_err(|rule| format!("has a 'body' that {rule}"))?.into();
    }
    exact::<FixedResponse>(response)
}

/// Names with their weights, or a list of names that share alike.
pub fn pool_weights(value: Value) -> Result<Value, String> {
    let weights: Map<String, Value> = match value {
        Value::Object(weights) => weights,
        names => listed(names).into_iter().map(|name| Ok((as_text(name)?, 1.into()))).collect::<Result<_, String>>()?,
    };
    exact::<BTreeMap<Name, PoolWeight>>(weights.into())
}

/// The API's object, or only its type.
pub fn persistence(value: Value) -> Result<Value, String> {
    let mut value = if value.is_object() { value } else { json!({ "type": value }) };
    value["type"] =
        word::<PersistenceKind>(value["type"].take()).map_err(|rule| format!("has a 'type' that {rule}"))?;
    object(value, |fields| {
        Ok(without_nulls(json!({
            "type": fields.required::<PersistenceKind>("type")?,
            "cookie_name": fields.optional::<Token>("cookie_name")?,
            "persistence_timeout": fields.optional::<Seconds>("persistence_timeout")?,
            "persistence_granularity": fields.optional::<IpAddr>("persistence_granularity")?,
        })))
    })
}

pub fn additional_vips(value: Value) -> Result<Value, String> {
    let read = |vip| {
        object(vip, |fields| {
            // The API shows it, but does not take it.
            fields.optional::<String>("port_id")?;
            let subnet = fields.required::<Name>("subnet_id")?;
            let address = fields.optional::<IpAddr>("ip_address")?;
            Ok(without_nulls(json!({ "subnet_id": subnet, "ip_address": address })))
        })
    };
    listed(value).into_iter().map(read).collect()
}

fn without_nulls(mut value: Value) -> Value {
    if let Some(entries) = value.as_object_mut() {
        entries.retain(|_, value| !value.is_null());
    }
    value
}

/// What a file gives as the gateway of a subnet that has none.
pub const NO_GATEWAY: &str = "none";

pub fn gateway(value: Value) -> Result<Value, String> {
    if value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(NO_GATEWAY)) {
        return Ok(NO_GATEWAY.into());
    }
    exact::<IpAddr>(value).map_err(|rule| format!("{rule}, or {NO_GATEWAY}"))
}

/// It names its networks by name, and is as forgiving as the rest of a file.
pub fn bgp(mut value: Value) -> Result<Value, String> {
    if let Some(peers) = value.get_mut("peers") {
        let mut all = listed(peers.take());
        for (name, setting) in all.iter_mut().filter_map(Value::as_object_mut).flatten() {
            let forgiven = match name.as_str() {
                "password" if !setting.is_null() => as_text(setting.take()).map(Value::from),
                "bfd" if !setting.is_null() => flag(setting.take()),
                _ => continue,
            };
            *setting = forgiven.map_err(|rule| format!("has a '{name}' that {rule}"))?;
        }
        *peers = all.into();
    }
    exact::<Bgp<Name>>(value)
}

/// The first and the last address.
pub fn address_range(value: Value) -> Result<Value, String> {
    let ends = match value.as_str() {
        Some(text) => text.split('-').map(|end| end.trim().into()).collect(),
        None => listed(value),
    };
    match ends.into_iter().map(IpAddr::from_field).collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([first, last]) if first <= last => Ok(json!([first, last])),
        _ => Err("must be a first and a last address, such as [192.0.2.200, 192.0.2.250]".into()),
    }
}

pub fn quotas(value: Value) -> Result<Value, String> {
    let Value::Object(given) = value else { return Err("must be limits, such as {loadbalancer: 5}".into()) };
    let read = |(key, limit): (String, Value)| {
        let bare = key.to_lowercase().replace(['_', '-'], "");
        let limited = Limited::ALL.into_iter().find(|it| it.as_str() == bare.trim_end_matches('s'));
        let limited = limited.ok_or_else(|| {
            format!("there is no quota '{key:.64}': {}", super::suggest(&key, Limited::ALL.map(Limited::as_str)))
        })?;
        Ok((limited.as_str(), exact::<Limit>(limit).map_err(|rule| format!("its '{key}' {rule}"))?))
    };
    given.into_iter().map(read).collect()
}

/// One role is written by itself, and several as a list.
pub fn roles(value: Value) -> Result<Value, String> {
    match listed(sorted(texts(value)?)).as_mut_slice() {
        [] => Err("must name a role, such as member".into()),
        [one] => Ok(one.take()),
        several => Ok(several.to_vec().into()),
    }
}
