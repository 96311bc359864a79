//! Validated values that several resources share.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::FromField;

text!(
    /// A name or a tag. It never reaches a configuration.
    Name, at most 255, default ""
);
text!(
    /// Keystone's id of a project. Opaque, since the project may live in another service.
    ProjectId, at most 64, "must be made of letters, digits, '-' and '_'",
    |text| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
);
text!(HostName, at most 255, "must be a host name", is_host_name);
text!(
    /// The name of an HTTP header or cookie.
    Token, at most 255, "must be made of letters, digits and !#$%&'*+-.^_`|~",
    |text| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
);
bounded!(PortNumber(u16): 1..=65535);

fn is_host_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Name {
    /// A name that lbaasd itself gives.
    pub fn builtin(text: impl Into<std::sync::Arc<str>>) -> Self {
        Self(text.into())
    }
}

impl From<uuid::Uuid> for ProjectId {
    fn from(uuid: uuid::Uuid) -> Self {
        Self(uuid.simple().to_string().into())
    }
}

/// Free text, which unlike a name may span lines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description(Box<str>);

impl FromField for Description {
    fn from_field(value: Value) -> Result<Self, String> {
        let text = value.as_str().ok_or("must be a string")?;
        text.replace(['\n', '\r', '\t'], " ").parse::<Name>()?;
        Ok(Self(text.into()))
    }
}

/// Tags in the order given, each once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tags(Box<[Name]>);

impl FromField for Tags {
    fn from_field(value: Value) -> Result<Self, String> {
        let mut tags = Vec::<Name>::from_field(value)?;
        let mut seen = BTreeSet::new();
        tags.retain(|tag| seen.insert(tag.clone()));
        Ok(Self(tags.into()))
    }
}
