//! Where log lines go. They may quote a tenant, who must not forge a line or steer the reader's terminal.

use std::io::{self, Write};

use super::commands::escaped;

/// Standard error, for a logger that writes one whole line at a time.
pub struct LogWriter {
    /// The logger colours its lines, and itself escapes what could pass for that.
    pub has_colours: bool,
}

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(bytes));
        let parts = text.split(|letter| self.has_colours && letter == '\x1b').map(escaped);
        io::stderr().write_all((Vec::from_iter(parts).join("\x1b") + "\n").as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
