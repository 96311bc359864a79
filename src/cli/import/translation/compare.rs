//! Where a load balancer that is there already differs from its source.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Translation, is_blank, items, label, text};

/// Addresses may have been given up, and a change that was undone is none.
const IGNORED: &[&str] = &["vip_address", "ip_address", "created_at", "updated_at"];
/// Null asks for the default, which then shows.
const DEFAULTED: &[&str] = &[
    "provider",
    "tls_ciphers",
    "tls_versions",
    "alpn_protocols",
    "client_authentication",
    "connection_limit",
    "timeout_client_data",
    "timeout_member_connect",
    "timeout_member_data",
    "timeout_tcp_inspect",
    "redirect_http_code",
    "max_retries_down",
    "http_method",
    "url_path",
    "expected_codes",
    "weight",
];
const HANDSHAKE: &[&str] = &["tls_ciphers", "tls_versions", "alpn_protocols"];
const PARTS: &[&str] = &["listeners", "pools", "members", "l7policies", "rules"];

/// Only fields that the source has are compared.
pub fn differences(source: &Translation, here: &Translation) -> Vec<String> {
    let mut found = Vec::new();
    compare("", &source.body, &here.body, &mut found);
    found
}

fn compare(place: &str, source: &Value, here: &Value, found: &mut Vec<String>) {
    for (name, wanted) in source.as_object().into_iter().flatten() {
        let present = &here[name];
        let among = |names: &[&str]| names.contains(&name.as_str());
        if among(PARTS) {
            let find = |list, id: &str| items(list).find(|part| part["id"] == id);
            let ids: BTreeSet<&str> = items(wanted).chain(items(present)).map(|part| text(&part["id"])).collect();
            for id in ids {
                match (find(wanted, id), find(present, id)) {
                    (Some(wanted), Some(present)) => compare(&format!(" of {}", label(wanted)), wanted, present, found),
                    (Some(part), None) => found.push(format!("'{name}'{place} lacks {}", label(part))),
                    (None, part) => found.extend(part.map(|part| format!("'{name}'{place} also has {}", label(part)))),
                }
            }
        } else if wanted.is_object() && present.is_object() && name != "insert_headers" {
            compare(&format!(" of '{name}'{place}"), wanted, present, found);
        } else if name == "additional_vips" {
            let subnets = |vips| items(vips).map(|vip| text(&vip["subnet_id"])).collect::<BTreeSet<_>>();
            found.extend((subnets(wanted) != subnets(present)).then(|| format!("'{name}' are in other subnets")));
        } else if !(among(IGNORED)
            || wanted.is_null() && among(DEFAULTED)
            || present.is_null() && among(HANDSHAKE) && here["tls_enabled"] == false
            || is_same(wanted, present, !among(HANDSHAKE)))
        {
            found.push(format!("'{name}'{place} is {present} here, and {wanted} at the source"));
        }
    }
}

fn is_same(one: &Value, other: &Value, in_any_order: bool) -> bool {
    let set = |list| items(list).map(Value::to_string).collect::<BTreeSet<_>>();
    one == other
        || is_blank(one) && is_blank(other)
        || in_any_order && one.is_array() && other.is_array() && set(one) == set(other)
}
