//! The linker script that puts a worker's code side by side still describes that code.

use std::fs;
use std::process::Command;

use ngx_kafka_tests::{kafka, module_under_test, project_root};

/// Another compiler or processor inlines and names some functions differently.
const MAX_STALE_PERCENT: usize = 15;

/// Whether the symbol has all of the pattern's words, in their order, and none after a small letter.
fn matches(pattern: &str, symbol: &str) -> bool {
    let rest = pattern.split('*').try_fold(symbol, |rest, word| {
        let word = word.strip_prefix("[!a-z]")?;
        let is_start = |at: usize| rest[..at].ends_with(|it: char| !it.is_ascii_lowercase());
        let (at, _) = rest.match_indices(word).find(|&(at, _)| is_start(at))?;
        Some(&rest[at + word.len()..])
    });
    rest.is_some()
}

#[test]
fn most_patterns_of_the_code_order_match_a_function() {
    let Some(module) = module_under_test() else {
        return kafka::skip("the order applies only to the dynamic module");
    };
    let output = Command::new("nm").arg("--defined-only").arg(module).output().unwrap();
    let symbols = String::from_utf8(output.stdout).unwrap();
    assert!(symbols.contains("log_phase"), "the module has no symbols");

    let script = fs::read_to_string(project_root().join("src/code-order.ld")).unwrap();
    let pattern_in =
        |line: &'_ str| Some(line.trim().strip_prefix("*(.text*")?.strip_suffix("*)")?.to_owned());
    let patterns: Vec<_> = script.lines().filter_map(pattern_in).collect();
    assert!(patterns.len() > 100, "the script has only {} patterns", patterns.len());

    let is_stale = |pattern: &&String| !symbols.lines().any(|symbol| matches(pattern, symbol));
    let stale: Vec<_> = patterns.iter().filter(is_stale).collect();
    println!("{} of {} patterns match nothing: {stale:#?}", stale.len(), patterns.len());
    assert!(
        100 * stale.len() <= MAX_STALE_PERCENT * patterns.len(),
        "src/code-order.ld is stale: run \"./build.sh bench order\""
    );
}
