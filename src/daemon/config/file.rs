//! Reading the TOML file, and saying on which line it is wrong.

use std::collections::BTreeMap;

use toml::{Spanned, Value};

use super::Config;

impl Config {
    /// Returns the line of each setting.
    pub(crate) fn read(&mut self, text: &str) -> Result<BTreeMap<String, usize>, (usize, String)> {
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let line_at = |offset: usize| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        let syntax = |error: toml::de::Error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            let problem = error.message().replace('\n', "; ");
            (line, format!("{problem}: {}", likely_fix(&problem, text.lines().nth(line - 1).unwrap_or_default())))
        };
        let mut settings = Vec::new();
        for (name, value) in toml::from_str::<BTreeMap<Spanned<String>, Value>>(text).map_err(syntax)? {
            let start = name.span().start;
            match value {
                Value::Table(table) if usual_spelling(name.get_ref()) == "bridge_mappings" => {
                    let pairs = table
                        .iter()
                        .map(|(network, bridge)| format!("{network}:{}", bridge.as_str().unwrap_or_default()).into());
                    settings.push((start, name.into_inner(), Value::Array(pairs.collect())));
                }
                Value::Table(table) => settings.extend(table.into_iter().map(|(key, value)| {
                    // A comment may name the key before the line that sets it does.
                    let is_set =
                        |at: &usize| !text[..*at].rsplit('\n').next().is_some_and(|before| before.contains('#'));
                    let offset = text.match_indices(&key).map(|(at, _)| at).filter(|at| *at > start).find(is_set);
                    (offset.unwrap_or(start), format!("{name}.{key}"), value)
                })),
                value => settings.push((start, name.into_inner(), value)),
            }
        }
        settings.sort_by_key(|(offset, ..)| *offset);
        let mut lines = BTreeMap::new();
        for (offset, name, value) in settings {
            let name = usual_spelling(&name);
            let line = line_at(offset);
            if let Some(earlier) = lines.insert(name.clone(), line) {
                return Err((line, format!("'{}' is set on line {earlier} too: keep one", name.escape_debug())));
            }
            let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let text = match value
                .as_array()
                .filter(|_| ["controller", "bridge_mappings", "trusted_proxies", "dns_servers"].contains(&&*name))
            {
                Some(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
                None => plain(&value),
            };
            self.set(&name, &text).map_err(|problem| (line, problem))?;
        }
        Ok(lines)
    }
}

fn usual_spelling(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

/// For a line that is not TOML. It quotes nothing of the line, which may hold a password.
fn likely_fix(problem: &str, line: &str) -> &'static str {
    let line = line.trim();
    match line.split_once('=').map(|(_, value)| value.trim()) {
        _ if problem.contains("duplicate") => "keep one of the two",
        _ if line.starts_with([';', '/']) => "begin a comment with #",
        _ if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) => "use straight quotes, not curly ones",
        _ if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) => "type its spaces again, as plain ones",
        None if line.starts_with('[') => "write a section as [quotas]",
        None => "write a setting as name = \"value\"",
        Some(value) if value.contains('\\') => "put a value that has a backslash in single quotes",
        Some(_) => "put the value between two quotes, as in name = \"value\"",
    }
}
