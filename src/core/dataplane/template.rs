//! The template engine, set up so that no template can print text without quoting it.

use std::borrow::Cow;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};
use serde::Serialize;

#[derive(Clone, Debug, thiserror::Error)]
#[error("The configuration could not be written: {0}")]
pub struct RenderError(String);

pub const HAPROXY: &str = "haproxy.cfg.j2";
pub const NAT: &str = "nat.j2";
pub const DIRECT: &str = "direct.j2";
pub const BIRD: &str = "bird.conf.j2";
pub const FENCE: &str = "fence.j2";
pub const SHIELD: &str = "shield.j2";
pub const PORT_RULES: &str = "port_rules.j2";
pub const KEEPALIVED: &str = "keepalived.conf.j2";

const NO_WORD: &str = "not a haproxy word";

static TEMPLATES: LazyLock<Result<Environment<'static>, RenderError>> =
    LazyLock::new(|| environment().map_err(|error| RenderError(error.to_string())));

pub fn render(name: &str, view: &impl Serialize) -> Result<String, RenderError> {
    let template = TEMPLATES.as_ref().map_err(Clone::clone)?.get_template(name);
    template.and_then(|template| template.render(Serde(view))).map_err(|error| RenderError(error.to_string()))
}

fn environment() -> Result<Environment<'static>, Error> {
    // An empty environment has no `safe` filter to get round the formatter with.
    let mut environment = Environment::empty();
    environment
        .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::Custom("haproxy".into()));
    environment.set_formatter(|out, state, value| {
        let text = match value.kind() {
            ValueKind::Number => Some(value.to_string()),
            ValueKind::String if state.name() == BIRD => value.as_str().and_then(bird_text).map(String::from),
            ValueKind::String => value.as_str().and_then(word).map(Cow::into_owned),
            ValueKind::Seq | ValueKind::Iterable => {
                let words: Option<Vec<String>> =
                    value.try_iter()?.map(|item| Some(word(item.as_str()?)?.into_owned())).collect();
                words.map(|words| words.join(" "))
            }
            _ => None,
        };
        Ok(out.write_str(&text.ok_or_else(|| Error::new(ErrorKind::InvalidOperation, NO_WORD))?)?)
    });
    environment.add_template(HAPROXY, include_str!("haproxy/haproxy.cfg.j2"))?;
    environment.add_template("matching.j2", include_str!("haproxy/matching.j2"))?;
    environment.add_template("actions.j2", include_str!("haproxy/actions.j2"))?;
    environment.add_template("persistence.j2", include_str!("haproxy/persistence.j2"))?;
    environment.add_template(NAT, include_str!("nftables/nat.j2"))?;
    environment.add_template(DIRECT, include_str!("nftables/direct.j2"))?;
    environment.add_template("direct_flow.j2", include_str!("nftables/direct_flow.j2"))?;
    environment.add_template("direct_members.j2", include_str!("nftables/direct_members.j2"))?;
    environment.add_template(FENCE, include_str!("nftables/fence.j2"))?;
    environment.add_template(SHIELD, include_str!("nftables/shield.j2"))?;
    environment.add_template(PORT_RULES, include_str!("nftables/port_rules.j2"))?;
    environment.add_template(KEEPALIVED, include_str!("keepalived/keepalived.conf.j2"))?;
    environment.add_template(BIRD, include_str!("bird/bird.conf.j2"))?;
    Ok(environment)
}

/// Text as exactly one word of a configuration. Inside single quotes haproxy interprets nothing.
pub fn word(text: &str) -> Option<Cow<'_, str>> {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._:/@,-[]()!".contains(c));
    if is_plain || ["{", "!{", "}"].contains(&text) {
        return Some(text.into());
    }
    (!text.contains(char::is_control)).then(|| format!("'{}'", text.replace('\'', r"'\''")).into())
}

/// BIRD's strings have no escapes. Its template puts the quotes round the one value that people choose.
fn bird_text(text: &str) -> Option<&str> {
    text.chars().all(|c| c.is_ascii_graphic() && !matches!(c, '"' | '\\')).then_some(text)
}

pub fn words(words: &[String]) -> Result<String, RenderError> {
    let quoted: Option<Vec<_>> = words.iter().map(|text| word(text)).collect();
    quoted.map(|words| words.join(" ")).ok_or_else(|| RenderError(NO_WORD.into()))
}
