//! The three shapes of validated value: a choice, a bounded number and checked text.

use std::sync::Arc;

/// Most names are empty, and those take no memory.
pub(super) fn shared(text: &str) -> Arc<str> {
    if text.is_empty() { Arc::default() } else { text.into() }
}

pub(super) fn read_shared<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Arc<str>, D::Error> {
    serde::Deserialize::deserialize(from).map(|text: String| shared(&text))
}

/// An enum whose variants have fixed spellings.
#[macro_export]
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$attribute])* #[serde(rename = $text)] $variant),+
        }

        impl $crate::model::Schema for $name {
            fn schema() -> serde_json::Value {
                serde_json::json!({ "type": "string", "enum": [$($text),+] })
            }
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl $crate::model::FromField for $name {
            fn from_field(value: serde_json::Value) -> Result<Self, String> {
                match value.as_str() {
                    $(Some($text) => Ok(Self::$variant),)+
                    _ => Err(format!("must be one of {}", [$($text),+].join(", "))),
                }
            }
        }
    };
}

/// An integer within a range, with an optional default.
macro_rules! bounded {
    ($(#[$doc:meta])* $name:ident($inner:ty): $min:literal..=$max:literal $(, default $default:literal)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub struct $name($inner);

        impl $crate::model::Schema for $name {
            fn schema() -> serde_json::Value {
                serde_json::json!({ "type": "integer", "minimum": $min as i64, "maximum": $max as i64 })
            }
        }

        impl From<$name> for $inner {
            fn from(value: $name) -> Self {
                value.0
            }
        }

        $(impl Default for $name {
            fn default() -> Self {
                Self($default)
            }
        })?

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, f)
            }
        }

        impl $crate::model::FromField for $name {
            fn from_field(value: serde_json::Value) -> Result<Self, String> {
                $crate::model::whole_number(&value)
                    .and_then(|number| <$inner>::try_from(number).ok())
                    .filter(|number| ($min..=$max).contains(number))
                    .map(Self)
                    .ok_or_else(|| format!("must be a whole number from {} to {}", $min as i64, $max as i64))
            }
        }
    };
}

/// Text of a limited length, without control characters, that passes a check.
macro_rules! text {
    ($(#[$doc:meta])* $name:ident, at most $max:literal $(, default $default:literal)? $(, $rule:literal, $check:expr)?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        // Shared, as many records repeat the same few.
        pub struct $name(#[serde(deserialize_with = "crate::model::macros::read_shared")] std::sync::Arc<str>);

        impl $crate::model::Schema for $name {
            fn schema() -> serde_json::Value {
                serde_json::json!({ "type": "string", "maxLength": $max $(, "description": concat!("It ", $rule, "."))? })
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        $(impl Default for $name {
            fn default() -> Self {
                Self($crate::model::macros::shared($default))
            }
        })?

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                if text.chars().count() > $max {
                    return Err(format!("must be at most {} characters long", $max));
                }
                if text.contains(char::is_control) {
                    return Err("must not contain control characters".into());
                }
                $(let check: fn(&str) -> bool = $check;
                if !check(text) {
                    return Err($rule.into());
                })?
                Ok(Self($crate::model::macros::shared(text)))
            }
        }

        impl $crate::model::FromField for $name {
            fn from_field(value: serde_json::Value) -> Result<Self, String> {
                value.as_str().ok_or("must be a string")?.parse()
            }
        }
    };
}
