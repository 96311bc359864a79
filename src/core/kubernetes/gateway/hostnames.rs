//! The hostnames of listeners and routes. `*.shop.example` stands for every name below that one, and `None` for all.

use std::cmp::Reverse;

pub type Hostname<'a> = Option<&'a str>;

/// Whether every name of `inner` is one of `outer`.
pub fn covers(outer: Hostname, inner: Hostname) -> bool {
    match (outer, inner) {
        (None, _) => true,
        (Some(_), None) => false,
        (Some(outer), Some(inner)) => outer.strip_prefix('*').map_or(outer == inner, |domain| inner.ends_with(domain)),
    }
}

/// The names that a route has on a listener.
pub fn intersection<'a>(listener: Hostname<'a>, route: &'a [String]) -> Vec<Hostname<'a>> {
    let narrower = |name: &'a String| match Some(name.as_str()) {
        name if covers(listener, name) => Some(name),
        name => covers(name, listener).then_some(listener),
    };
    let mut names = if route.is_empty() { vec![listener] } else { route.iter().filter_map(narrower).collect() };
    names.sort_unstable();
    names.dedup();
    names
}

/// The more specific sorts first.
pub type Specificity = Reverse<(bool, usize)>;

pub fn specificity(name: Hostname) -> Specificity {
    Reverse(name.map_or((false, 0), |name| (!name.starts_with('*'), name.len())))
}
