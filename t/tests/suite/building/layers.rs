//! Each folder of `src` imports only from the layers below its own.

use std::fs;
use std::path::Path;

use ngx_kafka_tests::project_root;

/// The top layer comes first. Folders of one layer do not import each other.
const LAYERS: &[&[&str]] = &[
    &["module"],
    &["http", "stream", "lua", "error_log"],
    &["status"],
    &["sink"],
    &["worker"],
    &["master"],
    &["shared"],
    &["config"],
    &["nginx"],
];

#[track_caller]
fn layer_of(folder: &str) -> usize {
    let layer = LAYERS.iter().position(|layer| layer.contains(&folder));
    layer.unwrap_or_else(|| panic!("`{folder}` is in no layer"))
}

/// Returns the names of the top-level modules that paths in `source` lead to. `depth` is how many
/// `super`s lead from its module to the crate's root.
fn imports(source: &str, depth: usize) -> Vec<String> {
    let lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<Vec<_>>().join("\n").replace(&"super::".repeat(depth), "crate::");
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        match path.strip_prefix('{') {
            Some(group) => names.extend(members(group).into_iter().map(first_word)),
            None => names.push(first_word(path)),
        }
    }
    names
}

/// Splits what follows a `{` at the commas that belong to it.
fn members(group: &str) -> Vec<&str> {
    let mut members = Vec::new();
    let mut nesting = 0;
    let mut start = 0;
    for (at, character) in group.char_indices() {
        match (character, nesting) {
            ('{', _) => nesting += 1,
            ('}', 1..) => nesting -= 1,
            (',' | '}', 0) => {
                members.push(group[start..at].trim());
                start = at + 1;
                if character == '}' {
                    break;
                }
            }
            _ => {}
        }
    }
    members.retain(|member| !member.is_empty());
    members
}

fn first_word(text: &str) -> String {
    text.chars().take_while(|&it| it.is_alphanumeric() || it == '_').collect()
}

/// `path` is a file or a folder of the top-level module `owner`, and a module at `depth`.
fn find_upward_imports(path: &Path, owner: &str, depth: usize, found: &mut Vec<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            let path = entry.unwrap().path();
            find_upward_imports(
                &path,
                owner,
                depth + usize::from(!path.ends_with("mod.rs")),
                found,
            );
        }
    } else if path.extension().is_some_and(|it| it == "rs") {
        for name in imports(&fs::read_to_string(path).unwrap(), depth) {
            if name != owner && layer_of(&name) <= layer_of(owner) {
                found.push(format!("{} imports {name}", path.display()));
            }
        }
    }
}

#[test]
fn no_folder_imports_from_its_own_layer_or_one_above() {
    let mut found = Vec::new();
    for entry in fs::read_dir(project_root().join("src")).unwrap() {
        let path = entry.unwrap().path();
        let owner = path.file_stem().unwrap().to_str().unwrap();
        if owner != "lib" {
            find_upward_imports(&path, owner, 1, &mut found);
        }
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn every_way_to_write_an_import_is_seen() {
    let source = "// crate::comment
        use crate::a::B;
        use crate::{
            c::{D, E},
            f,
        };
        use super::sibling;
        fn call() { super::super::g::h() }";
    assert_eq!(imports(source, 2), ["a", "c", "f", "g"]);
}
