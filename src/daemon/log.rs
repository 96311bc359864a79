//! Where log lines go. They may quote a tenant, who must not forge a line, fill the disk with one,
//! or steer the reader's terminal.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use crate::io::escape::escaped;

/// In bytes. journald and syslog daemons split or drop lines that are much longer.
const LONGEST_LINE: usize = 8 << 10;
/// Kept free for saying how much is left out.
const NOTICE: usize = 64;
/// No letter is written as more bytes than this, in JSON or as an escape.
const LONGEST_ESCAPE: usize = 7;

/// Standard error, for a logger that writes one whole line at a time.
pub struct LogWriter {
    /// The logger colours its lines, and itself escapes what could pass for that.
    pub has_colours: bool,
}

impl LogWriter {
    fn line(&self, text: &str) -> String {
        // Escaping only lengthens it, so a text that is far too long need not be escaped whole.
        let line = self.escape(start_of(text, LONGEST_LINE + LONGEST_ESCAPE));
        if line.len() <= LONGEST_LINE {
            return line;
        }
        match serde_json::from_str(text) {
            Ok(event) => self.shortened_json(event),
            Err(_) => format!("{}{}", start_of(&line, LONGEST_LINE - NOTICE), notice(text)),
        }
    }

    fn escape(&self, text: &str) -> String {
        let parts = text.split(|letter| self.has_colours && letter == '\x1b').map(escaped);
        Vec::from_iter(parts).join("\x1b")
    }

    /// Cuts inside the longest strings, so that the line stays JSON and keeps its fields.
    fn shortened_json(&self, event: Map<String, Value>) -> String {
        let mut event = Value::Object(event);
        let mut longest = LONGEST_LINE / 2;
        while longest >= NOTICE {
            let line = self.escape(&with_short_strings(&event, longest).to_string());
            if line.len() <= LONGEST_LINE {
                return line;
            }
            longest /= 2;
        }
        event = json!({ "timestamp": event["timestamp"], "level": event["level"], "message": "a line was too long" });
        self.escape(&with_short_strings(&event, NOTICE).to_string())
    }
}

fn with_short_strings(value: &Value, longest: usize) -> Value {
    match value {
        Value::String(text) if text.len() > longest => format!("{}{}", start_of(text, longest), notice(text)).into(),
        Value::Array(items) => items.iter().map(|item| with_short_strings(item, longest)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), with_short_strings(field, longest))).collect()
        }
        other => other.clone(),
    }
}

fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn notice(whole: &str) -> String {
    format!("... (cut from {} bytes)", whole.len())
}

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(bytes));
        io::stderr().write_all((self.line(&text) + "\n").as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITER: LogWriter = LogWriter { has_colours: false };
    const LETTERS: [&str; 5] = ["a", "\u{1f600}", "\"", "\n", "\u{202e}"];

    #[test]
    fn a_long_line_is_cut_and_says_so() {
        assert_eq!(WRITER.line(&"a".repeat(LONGEST_LINE)).len(), LONGEST_LINE);
        for letter in LETTERS {
            let text = format!("WARN {}", letter.repeat(LONGEST_LINE));
            let line = WRITER.line(&text);
            assert!(line.len() <= LONGEST_LINE && line.starts_with("WARN ") && !line.contains('\n'));
            assert!(line.ends_with(&format!("(cut from {} bytes)", text.len())));
        }
    }

    #[test]
    fn a_long_json_line_stays_json_and_keeps_its_fields() {
        for letter in LETTERS {
            let long = letter.repeat(100_000);
            let event = json!({ "level": "WARN", "message": long, "span": { "host": "a", "name": long }, "count": 3 });
            let line = WRITER.line(&event.to_string());
            assert!(line.len() <= LONGEST_LINE);
            let event: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(json!([event["level"], event["span"]["host"], event["count"]]), json!(["WARN", "a", 3]));
            assert!(event["message"].as_str().unwrap().starts_with(letter));
        }
    }

    #[test]
    fn a_json_line_of_many_short_values_is_bounded_too() {
        let line = WRITER.line(&json!({ "level": "INFO", "ports": vec![1; 100_000] }).to_string());
        assert!(line.len() <= LONGEST_LINE);
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["level"], "INFO");
    }
}
