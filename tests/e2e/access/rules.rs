//! Reads `rules.txt`.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub word: &'static str,
    /// What those who may are answered, where that is no success.
    pub answer: Option<u16>,
}

/// By method and path.
pub fn all() -> BTreeMap<(String, String), Rule> {
    let (mut rules, mut prefixes) = (BTreeMap::new(), vec![""]);
    for line in include_str!("rules.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (paths, words): (Vec<_>, Vec<_>) = line.split_whitespace().partition(|word| word.starts_with('/'));
        let (list, read, write) = match words[..] {
            [read, write] => (read, read, write),
            _ => ("list", "read", "write"),
        };
        let routes = match (paths[0].strip_suffix("..."), &words[..]) {
            (_, ["under"]) => {
                prefixes = paths;
                continue;
            }
            (Some(all), _) => vec![
                (list, None, "GET", all.to_owned()),
                (write, None, "POST", all.to_owned()),
                ("token", Some(400), "DELETE", all.to_owned()),
                (read, None, "GET", format!("{all}/{{id}}")),
                (write, None, "PUT,DELETE", format!("{all}/{{id}}")),
            ],
            (None, [word, answer @ .., methods]) => {
                let answer = answer.first().map(|status| status.parse().unwrap());
                paths.iter().map(|path| (*word, answer, *methods, path.trim_end_matches('/').to_owned())).collect()
            }
            _ => panic!("cannot read: {line}"),
        };
        for (word, answer, methods, path) in routes {
            for (method, prefix) in methods.split(',').flat_map(|method| prefixes.iter().map(move |it| (method, it))) {
                let earlier = rules.insert((method.into(), format!("{prefix}{path}")), Rule { word, answer });
                assert!(earlier.is_none(), "{method} {prefix}{path} has two rules");
            }
        }
    }
    rules
}
