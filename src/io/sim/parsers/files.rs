//! The files that people hand to lbaasd.

use encoding_rs::UTF_8;
use lbaasd_core::state::{Records, Row};
use lbaasd_core::to_json;
use serde_json::json;

use super::stage::STAGE;
use crate::cli::manifest::{self, Manifest, Plan};
use crate::cli::manual::settings::commented_file;
use crate::daemon::backup::file::Backup;
use crate::daemon::config::Config;

/// An editor may show one more than the text ends.
fn assert_is_a_line_of(text: &str, line: usize) {
    assert!((1..=text.matches(['\n', '\r']).count() + 2).contains(&line), "line {line}");
}

/// A mistake has a line. A file without one means the same once it is exported, and asks for no change to itself.
pub fn manifest(bytes: &[u8]) -> bool {
    let text = UTF_8.decode(bytes).0;
    let read = |text: &str| manifest::read(text, &|_| Err(std::io::ErrorKind::NotFound.into()));
    let Ok(manifest) = read(&text).map_err(|mistake| assert_is_a_line_of(&text, mistake.line as usize)) else {
        return false;
    };
    let exported = manifest.yaml().unwrap();
    let again = read(&exported).unwrap_or_else(|mistake| panic!("{mistake}\n{exported}"));
    assert_eq!(json!(again), json!(manifest), "{exported}");
    let parts = |it: Manifest| [it.networks, it.projects, it.load_balancers].into_iter().flatten().flatten();
    for (part, again) in parts(manifest).zip(parts(again)) {
        assert!(!Plan::new(&part, None).unwrap().diff.is_empty());
        assert_eq!(Plan::new(&part, Some(&again)).unwrap().diff, [""; 0], "{exported}");
    }
    true
}

pub fn manifests() -> Vec<String> {
    let yaml = "\
x-member: &a {port: 8080, weight: 2}
networks:
- {name: lan, physical: lan, vlan: 7, subnet: 192.0.2.0/24, gateway: none, range: [192.0.2.9, 192.0.2.20], shared: true}
projects:
- {name: shop, quotas: {loadbalancer: 5}, users: [ci, {name: ann, role: [reader, member]}]}
load_balancers:
- name: web
  topology: active_standby
  description: |
    Two
    lines
  tags: [a, 7]
  listeners:
  - port: 80
    pool: app
    insert_headers: [X-Forwarded-For]
    allowed_cidrs: 192.0.2.0/24
    policies:
    - {action: redirect-to-url, redirect_url: 'https://example.com/', rules: [{type: path, value: /a}]}
  - port: 81
    pool: app
    request_headers: {set: {X-Env: 1}, remove: X-Debug}
    error_pages: {503: {body: sorry}}
    routes:
    - {match: {host: [a.example, '*.b.example'], path_prefix: /a, method: get}, rewrite: {path_prefix: /}, pools: {app: 9}}
    - {match: {headers: {A: b c}, query: {d: 1}, source: 192.0.2.1}, respond: {status: 404, body: none}}
    - {redirect: {scheme: https}}
  pools:
  - name: app
    session_persistence: {type: app_cookie, cookie_name: id}
    monitor: {type: HTTP, delay: 4, expected_codes: 204, http_version: 1.1}
    members:
    - 192.0.2.1:8080
    - {<<: *a, address: '2001:db8::7', backup: yes}
";
    let vips = json!([{ "subnet_id": "other", "ip_address": "192.0.2.9" }]);
    let json = json!({ "loadbalancers": [{ "name": "a", "additional_vips": vips, "security_groups": ["b", "a"] }] });
    vec![yaml.into(), to_json(&json)]
}

/// The bytes as a file, and as what a file holds, since no change gets past the checksum.
pub fn backup(bytes: &[u8]) -> bool {
    let decode = |bytes: &[u8]| Backup::decode(bytes, u32::MAX);
    let Some(backup) = decode(bytes).ok().or_else(|| serde_json::from_slice(bytes).ok()) else { return false };
    let file = backup.encode();
    assert_eq!(decode(file.as_bytes()).as_ref(), Ok(&backup));
    assert!(decode(&file.as_bytes()[..file.len() - 1]).is_err());
    Records::load(backup.rows.into_iter().map(|[kind, _, json]| Row { kind, json })).is_ok()
}

pub fn backups() -> Vec<String> {
    // One record of each kind.
    let changes = STAGE.rig.commits.iter().flatten();
    let rows = changes.filter_map(|it| Some((it.kind, [it.kind.0.into(), it.id.to_string(), it.json.clone()?])));
    let rows = Vec::from_iter(std::collections::BTreeMap::from_iter(rows).into_values());
    let backup = |rows: &[_]| Backup { format: 1, taken_at: "then".into(), key_print: "0".into(), rows: rows.into() };
    rows.chunks(4).map(|rows| to_json(&backup(rows))).chain([backup(&rows[..1]).encode()]).collect()
}

/// A mistake has a line, and is told in one.
pub fn settings(bytes: &[u8]) -> bool {
    let text = UTF_8.decode(bytes).0;
    match Config::default().read(&text) {
        Ok(lines) => lines.values().inspect(|line| assert_is_a_line_of(&text, **line)).count() > 0,
        Err((line, problem)) => {
            assert_is_a_line_of(&text, line);
            assert!(!problem.contains(char::is_control), "{problem:?}");
            false
        }
    }
}

pub fn settings_files() -> Vec<String> {
    let file = commented_file();
    let lines = file.lines().filter(|line| !line.is_empty() && !line.starts_with("# "));
    vec![
        lines.map(|line| format!("{}\n", line.trim_start_matches('#'))).collect(),
        "controller = ['a:1', '[::1]:2']\n[bridge_mappings] # lan\nlan = 'br0'\n".into(),
    ]
}
