//! Every setting of the file, for `docs/reference.md`. What each takes comes from the API's own types.

use lbaasd_core::api::{self, NoPoolReference, schema_of};
use serde_json::Value;

use super::files::CERTIFICATE;
use super::routes::MATCHES;
use super::settings::{Kind, Setting};

const KINDS: [Kind; 10] = [
    Kind::LoadBalancer,
    Kind::Listener,
    Kind::Policy,
    Kind::Rule,
    Kind::Pool,
    Kind::Member,
    Kind::Monitor,
    Kind::Network,
    Kind::Project,
    Kind::User,
];

pub fn reference() -> String {
    let mut text = String::new();
    for kind in KINDS {
        let noun = if kind == Kind::Policy { "route or policy" } else { kind.noun() };
        text += &format!("\n### A {noun}\n\n| Setting | Takes | Default |\n|---|---|---|\n");
        let fields = &request_schema(kind)["properties"];
        for setting in kind.settings() {
            let takes = own_form(setting).map_or_else(|| in_words(&fields[setting.field]), String::from);
            text += &format!("| `{}` | {takes} | {} |\n", setting.name, default_of(kind, setting));
        }
        for (name, takes) in shorthands(kind) {
            text += &format!("| `{name}` | {takes} | |\n");
        }
        for child in kind.children() {
            let takes = if *child == Kind::Monitor { "A monitor, or only its type" } else { "A list" };
            text += &format!("| `{}` | {takes} | |\n", child.key());
        }
    }
    for (title, settings) in [("A route's `match`", &MATCHES[..]), ("An item of `certificates`", &CERTIFICATE)] {
        text += &format!("\n### {title}\n\n| Setting | Takes |\n|---|---|\n");
        text.extend(settings.iter().map(|(name, takes)| format!("| `{name}` | {takes} |\n")));
    }
    text
}

fn request_schema(kind: Kind) -> Value {
    match kind {
        Kind::LoadBalancer => schema_of::<api::NewLoadBalancer>(),
        Kind::Listener => schema_of::<api::NewListener<NoPoolReference>>(),
        Kind::Policy => schema_of::<api::NewPolicy<NoPoolReference>>(),
        Kind::Rule => schema_of::<api::NewRule>(),
        Kind::Pool => schema_of::<api::NewPool>(),
        Kind::Member => schema_of::<api::NewMember>(),
        Kind::Monitor => schema_of::<api::NewMonitor>(),
        Kind::Network => schema_of::<api::NewNetwork>(),
        Kind::Project => schema_of::<api::NewProject>(),
        Kind::User => schema_of::<api::NewUser>(),
    }
}

fn shorthands(kind: Kind) -> &'static [(&'static str, &'static str)] {
    match kind {
        Kind::Listener => &[("certificates", "A list of files, or of the items below"), ("routes", "A list")],
        Kind::Policy => &[("match", "In a route: the settings below, which must all match")],
        _ => &[],
    }
}

/// For the settings that a file does not write as the API does.
fn own_form(setting: &Setting) -> Option<&'static str> {
    Some(match setting.name {
        _ if setting.catalog.is_some() => "A name or an id",
        "subnet" => "A range of addresses, such as `192.0.2.0/24`",
        "gateway" => "An IP address, or `none`",
        "range" => "The first and the last address that lbaasd may give out",
        "quotas" => "Limits for `loadbalancer`, `listener`, `pool`, `member`, `healthmonitor`, `l7policy` and `l7rule`",
        "role" => "`reader`, `member`, `admin` or another role, or a list of them",
        "pool" => "A pool's name",
        "pools" => "Pools' names, each with a weight from 0 to 1000000",
        "acme" => "A list of the hosts to get a certificate for",
        "member_names" => "Those of `members` that have a name as their `address`, or only `srv`",
        "certificate" => "A secret's URL",
        "insert_headers" => "A list of the headers that Octavia can insert",
        "error_pages" => "Statuses, each with a file, or with `body` or `file`, and `content_type`",
        "respond" => "`status` (200), `body` or `file`, `content_type`",
        _ => return None,
    })
}

fn default_of(kind: Kind, setting: &Setting) -> String {
    match (kind, setting.name, &setting.default) {
        (Kind::LoadBalancer, "subnet", _) => "`default`, or the only one".into(),
        (Kind::LoadBalancer, "topology", _) => "That of its flavor, or `SINGLE`".into(),
        (Kind::Network, "gateway", _) => "The subnet's first address".into(),
        (Kind::Network, "range", _) => "All but the gateway".into(),
        (Kind::Listener, "protocol", _) => "`HTTP`, or `TERMINATED_HTTPS` with a certificate or `acme`".into(),
        (Kind::Listener, "max_header_size", _) => format!("`{}`", lbaasd_core::model::HeaderSize::default()),
        (Kind::Pool, "protocol", _) => "That of its listener".into(),
        (Kind::Policy, "action", _) => "In a route, that of its target".into(),
        (.., Value::Null) if setting.is_required => "Required".into(),
        (.., Value::Null) => String::new(),
        (.., Value::String(text)) => format!("`{text}`"),
        (.., other) => format!("`{other}`"),
    }
}

fn in_words(schema: &Value) -> String {
    let quoted = |name: &str| format!("`{name}`");
    if let Some(choices) = schema["enum"].as_array() {
        let names = choices.iter().map(|it| it.as_str().map_or_else(|| quoted(&it.to_string()), quoted));
        return Vec::from_iter(names).join(", ");
    }
    match schema["type"].as_str() {
        // The other alternative is null.
        None if schema["anyOf"].is_array() => in_words(&schema["anyOf"][0]),
        Some("boolean") => "`true` or `false`".into(),
        Some("integer") => format!("{} to {}", schema["minimum"], schema["maximum"]),
        Some("array") => format!("A list: {}", in_words(&schema["items"]).replace("Text", "text")),
        Some("object") => {
            let names = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
            Vec::from_iter(names.map(|name| quoted(name))).join(", ")
        }
        _ if schema["anyOf"].is_array() => "An IP address".into(),
        _ => "Text".into(),
    }
}
