//! The manual says what the module does.

use std::fs;
use std::path::{Path, PathBuf};

use ngx_kafka_tests::{Setup, project_root};

/// Returns those in `folder` and below it, each with its text.
fn files(folder: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.extension() {
        _ if path.is_dir() => files(&path, extension),
        Some(it) if it == extension => vec![(path.clone(), fs::read_to_string(path).unwrap())],
        _ => Vec::new(),
    };
    paths.flat_map(read).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let top = ["README.md", "CONTRIBUTING.md"].map(|name| project_root().join(name));
    let top =
        top.into_iter().filter_map(|path| Some((path.clone(), fs::read_to_string(path).ok()?)));
    top.chain(files(&project_root().join("docs"), "md")).collect()
}

fn reference() -> String {
    fs::read_to_string(project_root().join("docs/directives.md")).unwrap()
}

/// Returns what stands between each `start` and the `end` after it.
fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
}

/// Gives an example the surroundings that its page leaves out.
fn complete(example: &str) -> Setup {
    let (loads, rest): (Vec<_>, Vec<_>) =
        example.lines().partition(|it| it.starts_with("load_module "));
    let rest = rest.join("\n").replace("listen ", "listen 127.0.0.1:");
    let cluster = if rest.contains("kafka_cluster") { "" } else { "kafka_cluster { brokers a; }" };
    let http = |text: &str| {
        Setup::new(format!("{cluster} upstream api {{ server 127.0.0.1:1; }}\n{text}\n"))
    };
    let setup = match rest.trim().split_once(' ').unwrap_or_default() {
        ("http", block) => http(&block[1..block.len() - 1]),
        ("stream", _) => Setup::new("").main(&rest),
        ("location", _) => http(&format!("server {{ listen 127.0.0.1:@PORT@; {rest}\n}}")),
        _ => http(&rest.replace("server {", "server { listen 127.0.0.1:@PORT@;")),
    };
    let names = loads
        .iter()
        .map(|line| line.split_once("_module.so;").unwrap().0.rsplit('/').next().unwrap());
    let others = names.filter(|&name| name != "ngx_kafka");
    let setup = others.fold(setup, Setup::with_module);
    setup
        .file("kafka.keytab", [5, 2])
        .file("kafka.password", "secret")
        .file("hash.key", "0123456789abcdef")
}

#[test]
fn every_configuration_in_the_manual_passes_nginx_t() {
    let mut count = 0;
    for (path, page) in pages() {
        for example in between(&page, "```nginx\n", "```") {
            if let Err(message) = complete(example).test() {
                panic!("{}:\n{example}\n{message}", path.display());
            }
            count += 1;
        }
        // A configuration in a block of another kind would escape this test.
        for block in page.split("```").skip(1).step_by(2).filter(|it| !it.starts_with("nginx\n")) {
            let is_syntax =
                block.contains('[') || !block.contains("kafka_") || !block.contains(';');
            assert!(
                is_syntax || block.starts_with("lua\n") || block.starts_with("sh\n"),
                "{}: {block}",
                path.display()
            );
        }
    }
    assert!(count > 10);
}

#[test]
fn the_reference_has_every_directive_and_variable() {
    let reference = reference();
    let sources = files(&project_root().join("src"), "rs");
    let names =
        |start| sources.iter().flat_map(|it| between(&it.1, start, "\"")).collect::<Vec<_>>();
    let directives = names("name: c\"kafka_");
    let variables = names("name: \"kafka_");
    assert!(directives.len() >= 7 && variables.len() >= 7, "{directives:?} {variables:?}");
    for name in directives {
        assert!(reference.contains(&format!("\n## kafka_{name}\n")), "kafka_{name} has no section");
    }
    for name in variables {
        let has_row = reference.lines().any(|it| {
            it.strip_prefix("| ")
                .and_then(|it| it.split('|').next())
                .is_some_and(|it| it.contains(&format!("`$kafka_{name}`")))
        });
        assert!(has_row, "$kafka_{name} has no row");
    }
}

#[test]
fn the_reference_has_every_cluster_setting() {
    let message = Setup::new("kafka_cluster { nonsense 1; }").test().unwrap_err();
    let list = message.split_once("expected ").unwrap().1.lines().next().unwrap();
    let settings: Vec<_> = list.split('"').skip(1).step_by(2).collect();
    let reference = reference();
    assert!(settings.len() > 15);
    for setting in settings {
        assert!(reference.contains(&format!("| `{setting} ")), "{setting} is not in the reference");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (path, page) in pages() {
        for link in between(&page, "](", ")").filter(|it| !it.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_anchor = |line: &str| {
                let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                line.starts_with('#') && words.replace(['`', ',', '\'', '.', ':'], "") == anchor
            };
            let has_heading = || fs::read_to_string(&target).unwrap().lines().any(is_anchor);
            assert!(
                target.exists() && (anchor.is_empty() || has_heading()),
                "{}: {link}",
                path.display()
            );
        }
    }
}
