//! The instructions of each redactor, and that they grow no faster than its value.

use std::env;
use std::ffi::OsStr;
use std::hint::black_box;
use std::process::ExitCode;

use ngx_kafka_render::redact::{HeaderFilter, Names, Prefixes, Redactor, Selection};
use ngx_kafka_tests::callgrind::Profile;

use crate::report::{Report, Target};
use crate::samples::Samples;

/// The argument with which this program runs itself under callgrind.
pub const REDACTOR_ALONE: &str = "--redactor-alone";
const NAMES: [&str; 4] = ["password", "secret", "token", "page"];
const SMALL: usize = 16 * 1024;
const LARGE: usize = 64 * SMALL;

/// A name, a kind of redactor and a value.
const USUAL: [(&str, &str, &str); 6] = [
    ("`ip`, IPv4", "ip", "192.0.2.77"),
    ("`ip`, IPv6", "ip", "2001:db8:a:b:c:d:e:f"),
    ("`hash`", "hash", "192.0.2.77"),
    (
        "`query keep=`, three parameters",
        "keep",
        "/api/v2/orders?q=green+tea&page=2&token=0123456789abcdef",
    ),
    (
        "`json`, four members",
        "json",
        r#"{"user":{"name":"Ada Lovelace","password":"hunter2"},"items":[1,2,3]}"#,
    ),
    (
        "`kafka_headers`, four headers",
        "headers",
        "Host:example.com|Accept:*/*|Cookie:a=1|User-Agent:curl/8.5.0",
    ),
];
/// A name, a kind of redactor, and a value's start and the piece that it repeats.
const HARD: [(&str, &str, &str, &str); 8] = [
    ("`ip`, a list", "ip", "::1", ",[2001:db8::1]"),
    ("`query drop=`, short names", "drop", "", "p=&"),
    ("`query drop=`, brackets", "drop", "", "[%C3%A9]="),
    ("`query keep=`, one name", "keep", "", "%61"),
    (
        "`json`, long strings",
        "json",
        "[",
        r#""A sentence of ordinary text, as most bodies have them, with a few dozen bytes.","#,
    ),
    ("`json`, short secrets", "json", "{", r#""page":0,"#),
    ("`json`, escaped quotes", "json", "\"", r#"é\""#),
    ("`kafka_headers`, escapes", "headers", "a:", "\"\u{1}"),
];

pub fn run(report: &mut Report) {
    report.table_of_figures(["Redactor", "Instructions"]);
    for (name, kind, value) in USUAL {
        report.figure(name, &Samples(vec![measure(kind, value, "", 0)]), Target::None);
    }
    report.table(["Instructions for each byte", "16 kB", "1 MB", "Ratio"]);
    for (name, kind, start, piece) in HARD {
        let per_byte = |len: usize| Samples(vec![measure(kind, start, piece, len) / len as f64]);
        report.ratio(name, &per_byte(SMALL), &per_byte(LARGE), Target::AtMost(1.05));
    }
}

fn measure(kind: &str, start: &str, piece: &str, len: usize) -> f64 {
    let program = env::current_exe().unwrap();
    let len = len.to_string();
    let arguments = [REDACTOR_ALONE, kind, start, piece, &len].map(OsStr::new);
    let options = ["--collect-atstart=no", "--toggle-collect=*redaction::measured*"];
    let instructions =
        Profile::of_command(&options, &[&[program.as_os_str()], &arguments[..]].concat())
            .instructions();
    assert!(instructions > 0, "callgrind did not find the redactor");
    instructions as f64
}

pub fn redact_alone(arguments: impl Iterator<Item = String>) -> ExitCode {
    let [kind, start, piece, len] = &arguments.collect::<Vec<_>>()[..] else {
        return ExitCode::FAILURE;
    };
    let value = start.clone() + &piece.repeat(len.parse::<usize>().unwrap() / piece.len().max(1));
    let mut memory = vec![0; 10 * value.len() + 100];
    let mut rest = &mut memory[..];
    let mut allocate = |len| rest.split_off_mut(..len);
    let redactor = match kind.as_str() {
        "ip" => Redactor::Ip(Prefixes { v4: 24, v6: 48 }),
        "hash" => Redactor::hash(b"a key"),
        "keep" => Redactor::Query(Selection::Keep(Names::new(["q", "page"]))),
        "drop" => Redactor::Query(Selection::Drop(Names::new(NAMES))),
        "json" => Redactor::Json(Names::new(NAMES)),
        _ => {
            let filter = HeaderFilter::dropping(&[]);
            let headers = value.split('|').filter_map(|header| header.split_once(':'));
            let headers: Vec<_> = headers.map(|it| (it.0.as_bytes(), it.1.as_bytes())).collect();
            return measured(&mut || filter.apply(headers.iter().copied(), &mut allocate));
        }
    };
    measured(&mut || redactor.apply(value.as_bytes(), &mut allocate))
}

#[inline(never)]
fn measured<'a>(redact: &mut dyn FnMut() -> Option<&'a [u8]>) -> ExitCode {
    if black_box(redact()).is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
