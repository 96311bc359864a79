//! What listeners, policies and pools can do to HTTP messages. A value has the same form in a request, a reply and a spec.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::object_schema;
use super::*;

/// A listener's settings that need it to read HTTP.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpOptions {
    pub request_headers: Option<HeaderEdits>,
    pub response_headers: Option<HeaderEdits>,
    pub forwarded_for: Option<ForwardedFor>,
    pub error_pages: Option<ErrorPages>,
    pub compression: bool,
    pub max_header_size: Option<HeaderSize>,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

choice!(
    /// What becomes of the `X-Forwarded-For` that a client sends.
    ForwardedFor { Replace = "REPLACE", Append = "APPEND" }
);

bounded!(
    /// In bytes, for the first line and all headers of a request or a response.
    HeaderSize(u32): 14_336..=65_536, default 14_336
);

text!(HeaderValue, at most 4096, "must be ASCII, not empty, and have no space at either end", |text| {
    !text.is_empty() && text.is_ascii() && text.trim() == text
});

/// They are made in this order: remove, set, add.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HeaderEdits {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub remove: BTreeSet<Token>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub set: BTreeMap<Token, HeaderValue>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub add: BTreeMap<Token, HeaderValue>,
}

impl HeaderEdits {
    const MOST_HEADERS: usize = 48;
    const MOST_BYTES: usize = 8_192;
    /// These say where a message ends, or where it goes. A member that read them otherwise than the proxy would be unsafe.
    const RESERVED: [&str; 5] = ["connection", "content-length", "host", "transfer-encoding", "upgrade"];

    pub fn count(&self) -> usize {
        self.remove.len() + self.set.len() + self.add.len()
    }

    /// Of the names and values that a message gains.
    pub fn added_bytes(&self) -> usize {
        self.set.iter().chain(&self.add).map(|(name, value)| name.len() + value.len()).sum()
    }

    fn check(&self) -> Result<(), String> {
        let lists: [Vec<&Token>; 3] =
            [self.remove.iter().collect(), self.set.keys().collect(), self.add.keys().collect()];
        for names in lists {
            let mut seen = BTreeSet::new();
            for name in names {
                let lowercase = name.to_ascii_lowercase();
                if Self::RESERVED.contains(&lowercase.as_str()) {
                    let fix = if lowercase == "host" { ": a route's 'rewrite' does that" } else { "" };
                    return Err(format!("cannot change the header {name}{fix}"));
                }
                if !seen.insert(lowercase) {
                    return Err(format!("names the header {name} twice"));
                }
            }
        }
        if self.count() > Self::MOST_HEADERS {
            return Err(format!("must name at most {} headers", Self::MOST_HEADERS));
        }
        if self.added_bytes() > Self::MOST_BYTES {
            return Err(format!("must set and add at most {} bytes", Self::MOST_BYTES));
        }
        Ok(())
    }
}

impl FromField for HeaderEdits {
    fn from_field(value: Value) -> Result<Self, String> {
        let edits = object(value, |fields| {
            Ok(Self {
                remove: fields.optional::<Vec<Token>>("remove")?.into_iter().flatten().collect(),
                set: fields.optional("set")?.unwrap_or_default(),
                add: fields.optional("add")?.unwrap_or_default(),
            })
        })?;
        edits.check().map(|()| edits)
    }
}

impl Schema for HeaderEdits {
    fn schema() -> Value {
        let headers = BTreeMap::<Token, HeaderValue>::schema();
        object_schema(json!({ "remove": Vec::<Token>::schema(), "set": headers, "add": headers }), &[])
    }
}

/// The text of a response that the load balancer gives by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body(Arc<str>);

impl Body {
    /// haproxy holds all of it in one buffer, and each connection has buffers of that size.
    pub const MOST_BYTES: usize = 65_536;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromField for Body {
    fn from_field(value: Value) -> Result<Self, String> {
        let text = String::from_field(value)?;
        if text.len() > Self::MOST_BYTES {
            return Err(format!("must be at most {} bytes long", Self::MOST_BYTES));
        }
        if text.contains(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace()) {
            return Err("must be text, with no control characters but tabs and line ends".into());
        }
        Ok(Self(text.into()))
    }
}

impl Schema for Body {
    fn schema() -> Value {
        json!({ "type": "string", "maxLength": Self::MOST_BYTES })
    }
}

text!(ContentType, at most 255, "must be a media type such as text/html", |text| {
    text.is_ascii() && text.trim() == text && text.contains('/')
});

impl ContentType {
    pub fn html() -> Self {
        Self("text/html; charset=utf-8".into())
    }

    pub fn plain_text() -> Self {
        Self("text/plain; charset=utf-8".into())
    }
}

/// By the status of the error that each stands for.
pub type ErrorPages = BTreeMap<ErrorStatus, ErrorPage>;

choice!(
    /// The errors that the load balancer answers by itself.
    ErrorStatus {
        BadRequest = "400", Forbidden = "403", RequestTimeout = "408", TooManyRequests = "429",
        InternalError = "500", BadGateway = "502", Unavailable = "503", GatewayTimeout = "504",
    }
);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErrorPage {
    pub body: Body,
    pub content_type: ContentType,
}

impl FromField for ErrorPage {
    fn from_field(value: Value) -> Result<Self, String> {
        object(value, |fields| {
            let content_type = fields.optional("content_type")?.unwrap_or_else(ContentType::html);
            Ok(Self { body: fields.required("body")?, content_type })
        })
    }
}

impl Schema for ErrorPage {
    fn schema() -> Value {
        object_schema(json!({ "body": Body::schema(), "content_type": ContentType::schema() }), &["body"])
    }
}

/// A pool's further attempts. Only a request whose method is idempotent is sent to a member a second time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// After the first.
    pub attempts: RetryAttempts,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub statuses: BTreeSet<HttpStatus>,
}

bounded!(RetryAttempts(u8): 0..=10);
bounded!(HttpStatus(u16): 200..=599, default 200);

impl HttpStatus {
    pub const NOT_FOUND: Self = Self(404);
    pub const INTERNAL_ERROR: Self = Self(500);
    pub const UNAVAILABLE: Self = Self(503);
}

impl FromField for Retry {
    fn from_field(value: Value) -> Result<Self, String> {
        /// All that haproxy 2.6 can retry on.
        const RETRIED: [u16; 10] = [401, 403, 404, 408, 425, 500, 501, 502, 503, 504];
        object(value, |fields| {
            let statuses = fields.optional::<Vec<HttpStatus>>("statuses")?.unwrap_or_default();
            if !statuses.iter().all(|status| RETRIED.contains(&status.0)) {
                return Err(fields.invalid("statuses", format!("must be among {RETRIED:?}")));
            }
            Ok(Self { attempts: fields.required("attempts")?, statuses: statuses.into_iter().collect() })
        })
    }
}

impl Schema for Retry {
    fn schema() -> Value {
        let fields = json!({ "attempts": RetryAttempts::schema(), "statuses": Vec::<HttpStatus>::schema() });
        object_schema(fields, &["attempts"])
    }
}
