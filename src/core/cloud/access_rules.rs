//! The access rules by which Keystone limits an application credential to some requests.

use serde_json::Value;

/// In the catalog, and at the start of the API's paths.
const SERVICE: &str = "load-balancer";
/// No route is longer, and a match takes time for each byte.
const LONGEST_PATH: usize = 512;

/// A token that has no list of rules may make any request. One whose list is empty may make none.
#[derive(Clone, Debug, Default)]
pub struct AccessRules(Option<Vec<AccessRule>>);

#[derive(Clone, Debug)]
struct AccessRule {
    method: String,
    path: Vec<Piece>,
}

#[derive(Clone, Copy, Debug)]
enum Piece {
    Literal(u8),
    /// `*` or `{name}`: one character or more, with no slash.
    Segment,
    /// `**`
    Anything,
}

impl AccessRules {
    /// From Keystone's description of a token.
    pub fn of_token(token: &Value) -> Self {
        let rules = &token["application_credential"]["access_rules"];
        let read = |rule: &Value| {
            Some(AccessRule { method: rule["method"].as_str()?.into(), path: pieces(rule["path"].as_str()?) })
        };
        let ours = rules.as_array().into_iter().flatten().filter(|rule| rule["service"] == SERVICE);
        Self((!rules.is_null()).then(|| ours.filter_map(read).collect()))
    }

    /// A rule's path may begin at the endpoint or at the server's root, as those of Octavia's clouds do.
    pub fn allow(&self, method: &str, path: &str) -> bool {
        let Some(rules) = &self.0 else { return true };
        let Some(in_service) = path.strip_prefix('/').and_then(|path| path.strip_prefix(SERVICE)) else { return false };
        let fits = |rule: &AccessRule| [path, in_service].iter().any(|path| matches(&rule.path, path.as_bytes()));
        path.len() <= LONGEST_PATH && rules.iter().any(|rule| rule.method == method && fits(rule))
    }
}

fn pieces(pattern: &str) -> Vec<Piece> {
    let (mut rest, mut pieces) = (pattern.as_bytes(), Vec::new());
    while let [first, ..] = rest {
        let (piece, length) = match rest {
            [b'*', b'*', ..] => (Piece::Anything, 2),
            [b'*', ..] => (Piece::Segment, 1),
            [b'{', ..] if let Some(end) = rest.iter().position(|byte| *byte == b'}') => (Piece::Segment, end + 1),
            _ => (Piece::Literal(*first), 1),
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    pieces
}

/// Tenants write the patterns, so this never backtracks as a regular expression would.
fn matches(pattern: &[Piece], path: &[u8]) -> bool {
    // For each length of a beginning of the path, whether the pieces so far match it.
    let mut matched = Vec::from_iter((0..=path.len()).map(|length| length == 0));
    for piece in pattern {
        let mut next = vec![matched[0] && matches!(piece, Piece::Anything)];
        for (at, byte) in path.iter().enumerate() {
            next.push(match piece {
                Piece::Literal(wanted) => matched[at] && byte == wanted,
                Piece::Segment => (matched[at] || next[at]) && *byte != b'/',
                Piece::Anything => matched[at + 1] || next[at],
            });
        }
        if !next.contains(&true) {
            return false;
        }
        matched = next;
    }
    matched[path.len()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rules(list: Value) -> AccessRules {
        AccessRules::of_token(&json!({ "application_credential": { "access_rules": list } }))
    }

    #[test]
    fn a_rule_allows_only_its_service_its_method_and_its_paths() {
        let allows = |service, method, path| {
            rules(json!([{ "service": service, "method": method, "path": path }]))
                .allow("GET", "/load-balancer/v2/lbaas/pools/1")
        };
        for path in ["/v2/lbaas/pools/1", "/v2/*/pools/{id}", "/load-balancer/**", "/v2/**/1", "/v2/lb*/pools/1**"] {
            assert!(allows(SERVICE, "GET", path), "{path}");
        }
        for path in ["/v2/lbaas/pools", "/v2/*", "/v2/lbaas/pools/1*", "/v2/lbaas/pools/.", "/v2/{a", "lbaas/**", ""] {
            assert!(!allows(SERVICE, "GET", path), "{path}");
        }
        assert!(!allows(SERVICE, "PUT", "/**") && !allows("network", "GET", "/**"));
    }

    #[test]
    fn only_a_token_with_no_list_of_rules_reaches_the_other_apis() {
        let all = json!([{ "service": SERVICE, "method": "GET", "path": "**" }]);
        let allowed = [Value::Null, all, json!([]), json!("garbled")].map(rules);
        assert_eq!(allowed.each_ref().map(|it| it.allow("GET", "/load-balancer/v2")), [true, true, false, false]);
        assert_eq!(allowed.each_ref().map(|it| it.allow("GET", "/network/v2.0/lb/pools")), [true, false, false, false]);
    }
}
