use super::*;
use crate::cli::manual::settings::{self, Unset};

fn load(bytes: &[u8], flags: &[(&str, Option<&str>)]) -> Result<Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Config::load(Some(file.path()), flags)
        .map_err(|error| error.to_string().replace(file.path().to_str().unwrap(), "FILE"))
}

#[test]
fn a_flag_wins_over_the_file_and_the_file_over_the_default() {
    let config =
        load(b"listen = '127.0.0.1:1'\napply_timeout = 7", &[("listen", Some("127.0.0.1:2")), ("host", None)]).unwrap();
    assert_eq!(config.listen.port(), 2);
    assert_eq!(config.apply_timeout, Duration::from_secs(7));
    assert_eq!(config.timing.resync, Duration::from_secs(30));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let text = "# caf\u{e9}\r\napply_timeout = \"7\"\r\nlog_level = 'DEBUG'\r\n[quotas]\r\npool = \"3\"\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16, latin1] {
        let config = load(&bytes, &[]).unwrap();
        assert_eq!((config.apply_timeout.as_secs(), config.log_level), (7, tracing::Level::DEBUG));
        assert_eq!(config.default_limits[&Limited::Pool].ceiling(), Some(3));
    }
}

#[test]
fn a_mistake_names_the_line_and_the_fix() {
    for (text, message) in [
        ("\nlistne = 'x'", "FILE, line 2: there is no setting 'listne': did you mean 'listen'?"),
        ("[quotas]\n\npools = 1", "FILE, line 3: there is no setting 'quotas.pools': did you mean 'quotas.pool'?"),
        ("[quotas]\nhost = 'a'", "FILE, line 2: 'host' is not part of a section: move it to the top of the file"),
        (
            "apply_timeout = -1",
            "FILE, line 1: 'apply_timeout' must be a number of seconds, from 0.01 to 31536000, not '-1'",
        ),
    ] {
        assert_eq!(load(text.as_bytes(), &[]).unwrap_err(), message);
    }
}

#[test]
fn names_may_be_in_any_case_and_have_hyphens() {
    let clean = load(b"log_level = 'warn'\n[quotas]\npool = 3", &[]).unwrap();
    let typed = load(b"Log-Level = 'Warn'\r[QUOTAS]\rPool = 3", &[]).unwrap();
    assert_eq!(format!("{typed:?}"), format!("{clean:?}"));
}

#[test]
fn a_line_that_is_not_toml_or_is_at_odds_with_another_gets_a_fix_too() {
    for (text, fix) in [
        ("\nlisten = 127.0.0.1:1", "between two quotes"),
        ("\nhost = \u{201c}a\u{201d}", "straight quotes"),
        ("\nhost: a", "name = "),
        ("\n; note", "comment with #"),
        ("host = 'a'\nHOST = 'b'", "on line 1 too"),
        ("\nheartbeat_interval = 9", "at least twice"),
        ("[acme]\nemail = 'ops@example.com'", "lacks 'directory'"),
        ("[acme]\ndirectory = 'ca.example'", "begins with https://"),
        ("\ndns_servers = ['dns.example']", "must be IP addresses"),
        ("[quotas] # a pool\npool = 'x'", "'quotas.pool' must"),
    ] {
        let message = load(text.as_bytes(), &[]).unwrap_err();
        assert!(message.starts_with("FILE, line 2: ") && message.contains(fix), "{message}");
    }
}

#[test]
fn the_manual_has_every_setting_and_its_true_default() {
    let described: Vec<String> =
        settings::all().map(|(name, ..)| name).filter(|it| !it.starts_with("quotas.")).collect();
    assert_eq!(
        described,
        SETTINGS.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
        "see src/core/manual/settings.rs"
    );
    for (name, unset, _) in settings::all() {
        let (Unset::Is(value) | Unset::Like(_, value)) = unset;
        let mut config = Config::default();
        config.read(&format!("{name} = {value}")).unwrap();
        assert_eq!(
            format!("{config:?}") == format!("{:?}", Config::default()),
            matches!(unset, Unset::Is(_)),
            "{name}"
        );
    }
}

#[test]
fn the_commented_file_sets_only_the_state_folder_and_each_comment_can_be_switched_on() {
    let file = settings::commented_file();
    let expected = Config { state_dir: Some("/var/lib/lbaasd".into()), ..Config::default() };
    assert_eq!(format!("{:?}", load(file.as_bytes(), &[]).unwrap()), format!("{expected:?}"));
    let lines = file.lines().filter(|line| !line.starts_with("# ")).map(|line| line.trim_start_matches('#'));
    let set = Config::default().read(&lines.collect::<Vec<_>>().join("\n")).unwrap();
    assert_eq!(set.len(), settings::all().count());
}
