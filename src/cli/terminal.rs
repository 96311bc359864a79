//! All that the commands write. Others chose many of the words, so none of them may steer the terminal.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};
use unicode_width::UnicodeWidthStr;

use super::{Exit, Failure, Outcome};
use crate::io::escape::escaped;

/// Writes one line, and says whether anybody still reads. If `head` has gone away, a change must still go on.
pub fn say(line: &str) -> bool {
    writeln!(io::stdout(), "{}", escaped(line)).is_ok()
}

/// On standard error.
pub fn tell(line: &str) {
    drop(writeln!(io::stderr(), "{}", escaped(line)));
}

/// Asks before something is destroyed. Where nobody can be asked, only `--yes` allows it.
pub fn confirm(question: &str, yes: bool) -> Outcome {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Failure(Exit::FileError, format!("{question} Nobody can be asked here, so give --yes.")));
    }
    drop(write!(io::stderr(), "{} [y/N] ", escaped(question)));
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure(Exit::Failed, "nothing was changed".into())),
    }
}

pub fn say_json(value: &Value) {
    format!("{value:#}").lines().all(say);
}

pub fn say_table(rows: &[Vec<String>]) {
    table(rows).iter().all(|line| say(line));
}

pub fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).into()
}

pub fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn table(rows: &[Vec<String>]) -> Vec<String> {
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| escaped(cell)).collect()).collect();
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.width()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let pad = |(cell, width): (&String, &usize)| format!("{cell}{}", " ".repeat(width + 2 - cell.width()));
    rows.iter().map(|row| row.iter().zip(&widths).map(pad).collect::<String>().trim_end().into()).collect()
}

/// Text without its quotes, and nothing for null.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Paces a wait, and tells how a long one is going.
pub struct Progress {
    began: Instant,
    limit: Duration,
    next_word: Duration,
}

impl Progress {
    pub fn new(limit: Duration) -> Self {
        Self { began: Instant::now(), limit, next_word: Duration::from_secs(2) }
    }

    /// Looks until `pending` has nothing more to say of what it sees, or the time is up. Returns the last look.
    pub async fn wait<T, E>(
        &mut self,
        look: impl AsyncFn() -> Result<T, E>,
        pending: impl Fn(&T) -> Option<String>,
    ) -> Result<T, E> {
        loop {
            let seen = look().await?;
            match pending(&seen) {
                Some(state) if self.pause(&state).await => {}
                _ => return Ok(seen),
            }
        }
    }

    /// Sleeps until the next look, unless the time is up.
    async fn pause(&mut self, state: &str) -> bool {
        let waited = self.began.elapsed();
        if waited >= self.limit {
            return false;
        }
        if waited >= self.next_word {
            tell(&format!("[{} s] {state}", waited.as_secs()));
            self.next_word = waited + Duration::from_secs(5);
        }
        sleep((waited / 5).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lines_up_any_script_and_shows_what_would_steer_the_terminal() {
        let rows = [["网站", "a"], ["web", "\x1b[2J\n\u{9b}\u{202e}"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(&rows), ["网站  a", r"web   \u001b[2J\u000a\u009b\u202e"]);
    }
}
