//! Small changes to whole words, which get further into a parser than changes to bytes do.

use lbaasd_core::model::Rng;

const NUMBERS: &str = "0 1 -1 33 129 256 65535 65536 999999999 2147483648 4294967295 9223372036854775807 \
                       -9223372036854775808 18446744073709551615 1e999 0.5";
const WORDS: [&str; 24] = [
    "",
    " ",
    "\t",
    "\n",
    "\r",
    "\\n",
    "\\u001b",
    "\u{1b}[2J",
    "\u{202e}",
    "\u{e9}",
    "null",
    "true",
    "false",
    "[]",
    "{}",
    "\"",
    "'",
    "#",
    "%",
    "%00",
    "&",
    "*a",
    "::",
    "0.0.0.0",
];

/// The same `choice` always makes the same change.
pub fn mutate(bytes: &[u8], choice: u32) -> Vec<u8> {
    let mut chance = Rng::new(std::array::from_fn(|at| choice.to_le_bytes()[at % 4]));
    let mut below = |count: usize| (chance.number() % count as u64) as usize;
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let mut pieces: Vec<&[u8]> = bytes.chunk_by(|a, b| is_word(a) && is_word(b)).chain([&[][..]]).collect();
    let those = |is: &dyn Fn(&u8) -> bool| {
        let fits = |at: &usize| pieces[*at].iter().all(is);
        Vec::from_iter((0..pieces.len()).filter(fits))
    };
    // The empty piece at the end is among both.
    let words = those(&is_word);
    let numbers = those(&u8::is_ascii_digit);
    let word = words[below(words.len())];
    let number = numbers[below(numbers.len())];
    let start = below(pieces.len());
    let byte = [below(256) as u8];
    let run = start..pieces.len().min(start + below(24));
    match below(10) {
        0..4 => pieces[number] = NUMBERS.split(' ').nth(below(NUMBERS.split(' ').count())).unwrap().as_bytes(),
        4 => pieces[word] = pieces[words[below(words.len())]],
        5 => pieces[word] = WORDS[below(WORDS.len())].as_bytes(),
        6 => pieces.insert(word, WORDS[below(WORDS.len())].as_bytes()),
        7 => pieces[start] = &byte,
        8 => _ = pieces.drain(run),
        _ => _ = pieces.splice(start..start, pieces[run].to_vec()),
    }
    pieces.concat()
}
