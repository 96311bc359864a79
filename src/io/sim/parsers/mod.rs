//! What must hold of each parser, whatever bytes it is given. `scripts/fuzz` and the tests here call the same checks.
#![expect(clippy::unwrap_used, reason = "a panic is how a fuzzer is told of a find")]

mod files;
mod frames;
mod haproxy;
mod lists;
mod mutation;
mod stage;
#[cfg(test)]
mod tests;

pub use mutation::mutate;

pub struct Parser {
    pub name: &'static str,
    /// Panics at a find. Otherwise it says whether the bytes meant anything, and so got past the first check.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that do. The product makes most of them, so they cannot fall behind it.
    pub samples: fn() -> Vec<String>,
}

pub const PARSERS: &[Parser] = &[
    Parser { name: "greeting", check: frames::greeting, samples: frames::greetings },
    Parser { name: "to-controller", check: frames::to_controller, samples: frames::of_agents },
    Parser { name: "to-agent", check: frames::to_agent, samples: frames::of_controller },
    Parser { name: "statistics", check: haproxy::statistics, samples: haproxy::tables },
    Parser { name: "server-state", check: haproxy::server_state, samples: haproxy::states },
    Parser { name: "log", check: haproxy::log, samples: haproxy::logs },
    Parser { name: "list-query", check: lists::query, samples: lists::queries },
    Parser { name: "apply-file", check: files::manifest, samples: files::manifests },
    Parser { name: "backup", check: files::backup, samples: files::backups },
    Parser { name: "settings", check: files::settings, samples: files::settings_files },
];

/// What is written of a value reads back, and is then written the same.
fn assert_round_trip<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) {
    let written = lbaasd_core::to_json(value);
    assert_eq!(lbaasd_core::to_json(&serde_json::from_str::<T>(&written).unwrap()), written);
}

fn assert_printable(text: &str) {
    assert!(text.chars().all(|c| c == ' ' || c.is_ascii_graphic()), "{text:?}");
}
