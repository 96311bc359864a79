//! The size of haproxy's buffers. A message's headers must fit in one, and so must a body that haproxy answers with.

use serde::Serialize;

use crate::model::*;
use crate::protocol::{ListenerSpec, ProxySpec};

const KIBIBYTE: usize = 1024;
/// What haproxy notes about each header, beside its name and its value.
const EACH_HEADER: usize = 8;
/// Those notes for a whole message, or the headers that go with a body.
const EACH_MESSAGE: usize = KIBIBYTE;

/// In bytes. One process has one size, so the most demanding listener decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Buffers {
    pub size: usize,
    /// haproxy keeps this much free while it receives. Without it, adding a header to a message with a large body fails.
    reserved: usize,
}

impl Buffers {
    pub const HAPROXY_DEFAULT: Self = Self { size: 16 * KIBIBYTE, reserved: KIBIBYTE };

    pub fn of(spec: &ProxySpec) -> Self {
        let most = |bytes: fn(&ListenerSpec) -> usize| {
            let each = spec.proxied().map(|(_, listener)| bytes(listener));
            each.max().unwrap_or_default().next_multiple_of(KIBIBYTE)
        };
        let reserved = Self::HAPROXY_DEFAULT.reserved + most(added_bytes);
        let contents = most(largest_content).max(header_bytes(None)) + EACH_MESSAGE;
        // haproxy reserves at most half of a buffer.
        Self { size: contents.max(reserved) + reserved, reserved }
    }
}

fn header_bytes(size: Option<HeaderSize>) -> usize {
    u32::from(size.unwrap_or_default()) as usize
}

fn largest_content(listener: &ListenerSpec) -> usize {
    let http = &listener.options.http;
    let pages = http.error_pages.iter().flatten().map(|(_, page)| &page.body);
    let responses = listener.policies.iter().filter_map(|policy| policy.verdict.fixed_response());
    let bodies = pages.chain(responses.map(|response| &response.body));
    bodies.map(|body| body.as_str().len()).fold(header_bytes(http.max_header_size), usize::max)
}

/// The most that a request or a response can grow by.
fn added_bytes(listener: &ListenerSpec) -> usize {
    let of_headers = |edits: &Option<HeaderEdits>| {
        edits.as_ref().map_or(0, |edits| edits.added_bytes() + EACH_HEADER * (edits.set.len() + edits.add.len()))
    };
    let of_rewrite = |Rewrite { host, path, path_prefix }: &Rewrite| {
        // The host may also be part of the URL.
        2 * host.as_deref().map_or(0, str::len) + path.iter().chain(path_prefix).map(|it| it.len()).sum::<usize>()
    };
    let http = &listener.options.http;
    let mut to_request = 0;
    let mut to_response = 0;
    for policy in &listener.policies {
        let rewrite = policy.options.rewrite.as_ref().or(policy.verdict.own_redirect().map(|it| &it.rewrite));
        to_request = to_request.max(of_headers(&policy.options.request_headers) + rewrite.map_or(0, of_rewrite));
        to_response = to_response.max(of_headers(&policy.options.response_headers));
    }
    (to_request + of_headers(&http.request_headers)).max(to_response + of_headers(&http.response_headers))
}
