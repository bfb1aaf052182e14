//! The producer's parts import each other only in the order of the table in `producer/mod.rs`.

use std::fs;
use std::path::{Path, PathBuf};

const COORDINATORS: [&str; 3] = ["mod", "send", "receive"];

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/producer")
}

fn parts() -> Vec<String> {
    let source = fs::read_to_string(folder().join("mod.rs")).unwrap();
    let cells = source.lines().filter_map(|line| line.strip_prefix("//! | ")?.split(" |").next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from).collect()
}

/// Returns the code of a file or a folder, without comments and tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let files = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        return files.filter(|it| !it.ends_with("tests.rs")).map(|it| code(&it)).collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let lines = source.lines().take_while(|line| !line.starts_with("#[cfg(test)]"));
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_part_knows_neither_the_producer_nor_a_later_part() {
    let parts = parts();
    for entry in fs::read_dir(folder()).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if COORDINATORS.contains(&name) || name == "fixtures" {
            continue;
        }
        let place = parts.iter().position(|part| part == name);
        let later = &parts[place.unwrap_or_else(|| panic!("`{name}` is not in the table")) + 1..];
        let code = code(&path);
        let mut words = code.split(|it: char| !it.is_alphanumeric());
        assert!(!words.any(|word| word == "Producer"), "`{name}` knows the producer");
        assert!(!code.contains("producer::{"), "`{name}` hides imports in a group");
        for part in later {
            let paths = [format!("super::{part}"), format!("producer::{part}")];
            assert!(!paths.iter().any(|path| code.contains(path)), "`{name}` imports `{part}`");
        }
    }
}

#[test]
fn the_producer_is_implemented_in_at_most_three_files() {
    fn count(path: &Path) -> usize {
        match fs::read_dir(path) {
            Ok(entries) => entries.map(|entry| count(&entry.unwrap().path())).sum(),
            Err(_) => code(path).contains("impl Producer {").into(),
        }
    }
    assert!((1..=3).contains(&count(folder().parent().unwrap())));
}
