//! Showing text that somebody else chose on a terminal, or in a log.

/// Control characters, and those that turn the direction of the text after them. They are written as escapes.
pub fn steers_terminal(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The escapes are JSON's.
pub fn escaped(text: &str) -> String {
    let escape =
        |letter: char| if steers_terminal(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() };
    if text.contains(steers_terminal) { text.chars().map(escape).collect() } else { text.into() }
}

/// As one word of a shell's command.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
