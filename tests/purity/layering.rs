//! Imports point down the layers, and the parts of a folder form no circle. Unit tests may import anything.

use std::collections::BTreeSet;
use std::fs;

use super::{source_folder, sources};

/// From the top down. Cargo itself keeps `bin` above all of these, and `core` below them.
const LAYERS: [&str; 7] = ["entry", "io/contract", "io/sim", "cli", "daemon", "io/real", "io"];

const FOLDERS_WITHOUT_CIRCLES: [&str; 6] = ["cli", "core", "core/dataplane", "io", "io/real", "io/sim"];

/// A module and something that it names, each as a path from `src`.
type Import = (String, String);

fn imports_in(module: &str, source: &str) -> Vec<Import> {
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = product.lines().filter_map(|line| line.split("//").next()).collect::<Vec<_>>().join("\n");
    let is_in_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let mut paths: Vec<String> = code.split(|c| !is_in_path(c)).map(String::from).collect();
    // `use crate::{a, b::C};` names its modules inside braces.
    for (before, group) in code.split(';').filter_map(|statement| statement.split_once("::{")) {
        let prefix = before.rsplit(|c| !is_in_path(c)).next().unwrap();
        paths.extend(group.split([',', '}']).map(|item| format!("{prefix}::{}", item.trim())));
    }
    paths.iter().filter_map(|path| Some((module.into(), resolve(module, path)?))).collect()
}

fn resolve(module: &str, path: &str) -> Option<String> {
    let mut resolved: Vec<&str> = module.split('/').collect();
    if !path.starts_with("crate::") && !path.starts_with("super::") {
        return None;
    }
    for segment in path.split("::") {
        match segment {
            "crate" => resolved.truncate(usize::from(module.starts_with("core"))),
            "super" => drop(resolved.pop()),
            name => resolved.push(name),
        }
    }
    Some(resolved.join("/"))
}

fn all_imports() -> Vec<Import> {
    let mut imports = Vec::new();
    for file in sources(&source_folder()) {
        let path = file.strip_prefix(source_folder()).unwrap().to_str().unwrap();
        let Some(module) = path.strip_suffix(".rs") else { continue };
        if !module.split('/').any(|part| ["tests", "testing"].contains(&part)) {
            imports.extend(imports_in(module.trim_end_matches("/mod"), &fs::read_to_string(&file).unwrap()));
        }
    }
    assert!(imports.len() > 1000, "the imports were not found");
    imports
}

fn points_up((from, to): &Import) -> bool {
    let layer = |path: &str| LAYERS.iter().position(|layer| format!("{path}/").starts_with(&format!("{layer}/")));
    layer(from).zip(layer(to)).is_some_and(|(from, to)| to < from)
}

/// The imports between a folder's parts that are on a circle.
fn circles(folder: &str, imports: &[Import]) -> BTreeSet<Import> {
    let part = |path: &str| Some(path.strip_prefix(&format!("{folder}/"))?.split('/').next()?.to_owned());
    let mut edges: BTreeSet<Import> =
        imports.iter().filter_map(|(from, to)| part(from).zip(part(to))).filter(|(from, to)| from != to).collect();
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| before.iter().any(|it| it.0 == *to) && before.iter().any(|it| it.1 == *from));
        if edges == before {
            return edges;
        }
    }
}

#[test]
fn imports_point_down_the_layers() {
    let upward: Vec<Import> = all_imports().into_iter().filter(points_up).collect();
    assert_eq!(upward, []);
}

#[test]
fn the_parts_of_a_folder_form_no_circle() {
    let imports = all_imports();
    for folder in FOLDERS_WITHOUT_CIRCLES {
        assert_eq!(circles(folder, &imports), BTreeSet::new(), "in src/{folder}");
    }
}

#[test]
fn the_checks_see_a_wrong_import() {
    assert!(imports_in("io/real/keys", "use crate::{daemon::Config};").iter().any(points_up));
    assert!(imports_in("io/store", "let store = super::real::store();").iter().any(points_up));
    assert!(!imports_in("daemon/serve", "use crate::io::real::keys;").iter().any(points_up));

    let mut imports = imports_in("core/plugin/status", "use crate::state::Records;");
    assert_eq!(circles("core", &imports).len(), 0);
    imports.extend(imports_in("core/state", "use super::{model, plugin};"));
    assert_eq!(circles("core", &imports).len(), 2);
}
