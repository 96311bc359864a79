//! What a policy can do beyond Octavia's actions. The meanings are those of the Gateway API's HTTPRoute.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::object_schema;
use super::*;

/// A policy's settings that go to the host as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyOptions {
    pub rewrite: Option<Rewrite>,
    /// These two follow the listener's.
    pub request_headers: Option<HeaderEdits>,
    pub response_headers: Option<HeaderEdits>,
    pub rate_limit: Option<RateLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WeightedPool {
    pub pool_id: PoolId,
    pub weight: PoolWeight,
}

bounded!(
    /// A pool's share of a policy's requests is its weight over the sum of the weights.
    PoolWeight(u32): 0..=1_000_000, default 1
);

impl PoolWeight {
    pub const MOST: u32 = 1_000_000;
}

impl Schema for WeightedPool {
    fn schema() -> Value {
        object_schema(json!({ "pool_id": PoolId::schema(), "weight": PoolWeight::schema() }), &["pool_id", "weight"])
    }
}

text!(NewPath, at most 1024, "must start with '/', and have what a URL's path cannot hold written as %XX", |text| {
    text.starts_with('/') && text.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+,;=:@".contains(c))
});

/// How a request's URL changes, on its way to a member or in a redirect. Its query always stays.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rewrite {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    /// Replaces the whole path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<NewPath>,
    /// Replaces what the policy's PATH_PREFIX rule has matched. With no such rule, it goes before the path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_prefix: Option<NewPath>,
}

impl Rewrite {
    fn read(fields: &mut Fields) -> Result<Self, Refusal> {
        let rewrite = Self {
            host: fields.optional("host")?,
            path: fields.optional("path")?,
            path_prefix: fields.optional("path_prefix")?,
        };
        if rewrite.path.is_some() && rewrite.path_prefix.is_some() {
            return Err(fields.invalid("path_prefix", "cannot be given with 'path'"));
        }
        Ok(rewrite)
    }

    fn field_schemas() -> Value {
        json!({ "host": HostName::schema(), "path": NewPath::schema(), "path_prefix": NewPath::schema() })
    }
}

impl FromField for Rewrite {
    fn from_field(value: Value) -> Result<Self, String> {
        object(value, Self::read)
    }
}

impl Schema for Rewrite {
    fn schema() -> Value {
        object_schema(Self::field_schemas(), &[])
    }
}

choice!(Scheme { Http = "http", Https = "https" });

impl Scheme {
    pub fn usual_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

/// A redirect to the request's own URL, with these parts of it changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redirect {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheme: Option<Scheme>,
    /// Without it, that of a `scheme` that is given, or else the listener's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<PortNumber>,
    #[serde(flatten)]
    pub rewrite: Rewrite,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: RedirectCode,
}

impl FromField for Redirect {
    fn from_field(value: Value) -> Result<Self, String> {
        let redirect = object(value, |fields| {
            let status: RedirectCode = fields.optional("status")?.unwrap_or_default();
            status.check().map_err(|rule| fields.invalid("status", rule))?;
            let rewrite = Rewrite::read(fields)?;
            Ok(Self { scheme: fields.optional("scheme")?, port: fields.optional("port")?, rewrite, status })
        })?;
        if redirect.scheme.is_none() && redirect.port.is_none() && is_default(&redirect.rewrite) {
            return Err("must have a 'scheme', 'host', 'port', 'path' or 'path_prefix'".into());
        }
        Ok(redirect)
    }
}

impl Schema for Redirect {
    fn schema() -> Value {
        let mut fields = Rewrite::field_schemas();
        fields["scheme"] = Scheme::schema();
        fields["port"] = PortNumber::schema();
        fields["status"] = RedirectCode::schema();
        object_schema(fields, &[])
    }
}

impl Redirect {
    /// Whether it leads a client of this listener to the very URL that the client has asked for.
    pub fn leads_back_to(&self, scheme: Scheme, port: PortNumber) -> bool {
        self.destination(scheme, port) == (scheme, port.into()) && is_default(&self.rewrite)
    }

    /// The scheme and the port that it sends the clients of a listener to.
    pub fn destination(&self, scheme: Scheme, port: PortNumber) -> (Scheme, u16) {
        let own_port = self.port.map(u16::from).or(self.scheme.map(Scheme::usual_port));
        (self.scheme.unwrap_or(scheme), own_port.unwrap_or(port.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FixedResponse {
    pub status: HttpStatus,
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: Body,
    /// Without it, the body is plain text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_type: Option<ContentType>,
}

impl FixedResponse {
    pub fn is_error(&self) -> bool {
        u16::from(self.status) >= 400
    }
}

impl FromField for FixedResponse {
    fn from_field(value: Value) -> Result<Self, String> {
        object(value, |fields| {
            let status: HttpStatus = fields.optional("status")?.unwrap_or_default();
            let body: Body = fields.optional("body")?.unwrap_or_default();
            if matches!(u16::from(status), 204 | 205 | 304) && !is_default(&body) {
                return Err(fields.invalid("body", format!("cannot be sent with the status {status}")));
            }
            Ok(Self { status, body, content_type: fields.optional("content_type")? })
        })
    }
}

impl Schema for FixedResponse {
    fn schema() -> Value {
        let fields =
            json!({ "status": HttpStatus::schema(), "body": Body::schema(), "content_type": ContentType::schema() });
        object_schema(fields, &[])
    }
}
