//! How much a JSON text would take once parsed, found without parsing it.

const DEEPEST: usize = 32;
const MOST_VALUES: usize = 500_000;
const MOST_CONTAINERS: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JsonSize {
    values: usize,
    /// Objects and lists.
    containers: usize,
}

impl JsonSize {
    /// The error is the limit that the text is past. What is not JSON is left for the parser to refuse.
    pub fn of(json: &[u8]) -> Result<Self, String> {
        let mut bulk = Self::default();
        let mut depth = 0_usize;
        let mut in_string = false;
        let mut bytes = json.iter();
        while let Some(byte) = bytes.next() {
            match (byte, in_string) {
                (b'"', _) => in_string = !in_string,
                (b'\\', true) => _ = bytes.next(),
                (b'{' | b'[', false) if depth == DEEPEST => return Err(format!("must nest at most {DEEPEST} deep")),
                (b'{' | b'[', false) => {
                    (depth, bulk.containers, bulk.values) = (depth + 1, bulk.containers + 1, bulk.values + 1)
                }
                (b'}' | b']', false) => depth = depth.saturating_sub(1),
                (b',', false) => bulk.values += 1,
                _ => {}
            }
        }
        match bulk {
            _ if bulk.containers > MOST_CONTAINERS => {
                Err(format!("must hold at most {MOST_CONTAINERS} objects and lists"))
            }
            _ if bulk.values > MOST_VALUES => Err(format!("must hold at most {MOST_VALUES} values")),
            _ => Ok(bulk),
        }
    }

    /// About so many, beside the text of its strings. The smallest object takes a whole node of a B-tree.
    pub fn bytes(self) -> usize {
        self.containers * 640 + self.values * 96
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_inside_a_string_counts_for_nothing() {
        let json = format!(r#"{{"a":"\\\"{}","b":[1,2]}}"#, "[{,".repeat(99));
        assert_eq!(JsonSize::of(json.as_bytes()), Ok(JsonSize { values: 4, containers: 2 }));
    }

    #[test]
    fn each_limit_is_itself_allowed() {
        let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
        for (within, past) in [
            ("[".repeat(DEEPEST), "[".repeat(DEEPEST + 1)),
            (list("0", MOST_VALUES), list("0", MOST_VALUES + 1)),
            (list("{}", MOST_CONTAINERS - 1), list("{}", MOST_CONTAINERS)),
        ] {
            assert_eq!([within, past].map(|json| JsonSize::of(json.as_bytes()).is_ok()), [true, false]);
        }
    }
}
