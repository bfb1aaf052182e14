mod fields;
mod otlp;

use base64::Engine;
use ngx_kafka_render::{Encoding, Escape, FieldType, Format, JsonBuilder, Scratch, Syntax};
use ngx_kafka_render::{Template, Value as Held, Variables};
use ngx_kafka_testkit::{Meter, Rng, awkward_bytes, measure_allocations, pick, seeded};
use serde_json::{Value, json};

#[global_allocator]
static METER: Meter = Meter;

const TYPES: [FieldType; 10] = {
    use FieldType::*;
    [String, Strings, StringInArray, Number, Numbers, LastNumber, Boolean, Json, Base64, NoQuery]
};

/// It gives `$a`, `$b` and so on; those past the end are not set.
struct Letters<'a>(&'a [&'a [u8]]);

impl Variables<usize> for Letters<'_> {
    fn get<'a>(&'a self, variable: usize, _: &'a mut Scratch) -> Held<'a> {
        self.0.get(variable).copied().into()
    }
}

fn template(text: &str) -> Template<usize> {
    Template::parse(&[text.as_bytes()], Syntax::Script, |name| Ok(usize::from(name[0] - b'a')))
        .unwrap()
}

fn render(format: &Format<usize>, values: &[&[u8]]) -> Vec<u8> {
    let mut buffer = vec![0; 8192];
    let (len, allocations) = measure_allocations(|| format.render(&Letters(values), &mut buffer));
    assert_eq!(allocations.count, 0);
    buffer.truncate(len.unwrap());
    buffer
}

fn object(text: &str, field_type: FieldType, max: Option<usize>) -> Format<usize> {
    let encoding = Encoding::of(field_type);
    encoded(text, max.map_or(encoding, |max| encoding.with_max(max)))
}

fn encoded(text: &str, encoding: Encoding) -> Format<usize> {
    let mut builder = JsonBuilder::default();
    builder.add(b"f", template(text), encoding).unwrap();
    builder.build()
}

fn field(field_type: FieldType, max: Option<usize>, value: impl AsRef<[u8]>) -> String {
    let text =
        String::from_utf8(render(&object("$a", field_type, max), &[value.as_ref()])).unwrap();
    text.strip_prefix("{\"f\":").unwrap().strip_suffix('}').unwrap().into()
}

#[test]
fn lines_escape_as_nginx_does() {
    let line = |escape| {
        render(&Format::line(template("\"$a|${b}x"), escape), &[b"a\"\\\n\x01\x7f\xc3\xa9"])
    };
    assert_eq!(line(Escape::Default), br#""a\x22\x5C\x0A\x01\x7F\xC3\xA9|-x"#);
    assert_eq!(line(Escape::Json), b"\"a\\\"\\\\\\n\\u0001\x7f\xc3\xa9|x");
    assert_eq!(line(Escape::None), b"\"a\"\\\n\x01\x7f\xc3\xa9|x");
}

#[test]
fn names_end_where_nginx_ends_them() {
    let names = |strings: &[&[u8]], syntax| {
        let mut names = Vec::new();
        Template::parse(strings, syntax, |name| {
            names.push(String::from_utf8_lossy(name).into_owned());
            Ok(())
        })
        .map(|_| names.join(" "))
    };
    assert_eq!(names(&[b"$a_1-${b}c$d", b"e"], Syntax::LogFormat).unwrap(), "a_1 b d");
    assert_eq!(names(&[b"$1st"], Syntax::LogFormat).unwrap(), "1st");
    assert_eq!(names(&[b"$1st"], Syntax::Script).unwrap(), "1");
    for bad in ["$", "a$ b", "${a", "${}", "${a-b}"] {
        assert!(names(&[bad.as_bytes()], Syntax::Script).unwrap_err().contains(bad));
    }
}

#[test]
fn conditions_are_false_when_empty_or_zero() {
    let is_true = |a: &str, b: &str| template("$a$b").is_true(&Letters(&[a.as_ref(), b.as_ref()]));
    assert!(!is_true("", "") && !is_true("", "0") && !is_true("0", ""));
    assert!(is_true("0", "0") && is_true("1", "") && is_true("", "a long value"));
}

#[test]
fn a_short_buffer_gives_nothing_and_an_exact_one_suffices() {
    let values: &[&[u8]] = &[b"some \"quoted\" text, long enough for blocks", b"12"];
    let line = Format::line(template("<$a> <$b>"), Escape::Json);
    for format in TYPES.map(|kind| object("$a", kind, None)).iter().chain([&line]) {
        let len = render(format, values).len();
        for room in 0..=len {
            let written = format.render(&Letters(values), &mut vec![0; room]);
            assert_eq!(written, (room == len).then_some(len));
        }
    }
}

#[test]
fn numbers_are_normalised_or_null() {
    for (value, expected) in [("000", "0"), ("007.50", "7.50"), ("-012", "-12"), ("1e3", "1e3")] {
        assert_eq!(field(FieldType::Number, None, value), expected);
    }
    for value in ["", "-", "1.", ".5", "+1", "0x1", "1 ", "NaN", "--1", "1e999", &"9".repeat(400)] {
        assert_eq!(field(FieldType::Number, None, value), "null", "{value}");
    }
    assert_eq!(field(FieldType::Numbers, None, "0.004, 0.010 : -"), "[0.004,0.010,null]");
    assert_eq!(field(FieldType::Numbers, None, ""), "[]");
}

#[test]
fn max_cuts_between_characters_and_never_changes_a_number() {
    let cuts = [1, 2, 3, 4, 5, 6].map(|max| field(FieldType::String, Some(max), "a😀b"));
    assert_eq!(cuts, ["\"a\"", "\"a\"", "\"a\"", "\"a\"", "\"a😀\"", "\"a😀b\""]);
    assert_eq!(field(FieldType::String, Some(2), b"a\x80\x80"), "\"a\u{fffd}\"");
    assert_eq!(field(FieldType::NoQuery, Some(9), "/a?token=secret"), "\"/a\"");
    assert_eq!(field(FieldType::Number, Some(2), "123"), "null");
    assert_eq!(field(FieldType::Numbers, Some(6), "200, 502"), "[200]");
    assert_eq!(field(FieldType::Json, Some(2), "123"), "\"12\"");
    assert_eq!(field(FieldType::Base64, Some(3), "abcdef"), "\"YWJj\"");
}

#[test]
fn a_query_that_is_cut_takes_no_room() {
    let target = format!("/a?{}", "x".repeat(10_000));
    let format = object("//$a$b", FieldType::NoQuery, None);
    assert_eq!(render(&format, &[target.as_bytes(), b"more"]), br#"{"f":"///a"}"#);
}

#[test]
fn only_a_lone_variable_is_null_when_not_set() {
    for field_type in TYPES {
        assert_eq!(render(&object("$a", field_type, None), &[]), br#"{"f":null}"#);
    }
    assert_eq!(render(&object("$a$b", FieldType::String, None), &[]), br#"{"f":""}"#);
}

#[test]
fn dots_nest_in_the_order_written() {
    let mut builder = JsonBuilder::default();
    let mut add =
        |name: &str| builder.add(name.as_ref(), template("1"), Encoding::of(FieldType::Number));
    for name in ["z.b", "k8s\\.pod", "z.a.x", "q\""] {
        add(name).unwrap();
    }
    assert!(add("z.b").unwrap_err().contains("duplicate"));
    assert!(add("z").unwrap_err().contains("both a value and an object"));
    assert!(add("z.b.c").unwrap_err().contains("both a value and an object"));
    assert!(add("a..b").unwrap_err().contains("between two names"));
    assert!(add(&["n"; 33].join(".")).unwrap_err().contains("32 levels"));
    assert_eq!(render(&builder.build(), &[]), br#"{"z":{"b":1,"a":{"x":1}},"k8s.pod":1,"q\"":1}"#);
}

#[test]
fn any_bytes_give_valid_json_and_splitting_them_changes_nothing() {
    let mut rng = seeded();
    for _ in 0..20_000 {
        let bytes = awkward_bytes(&mut rng, 80);
        let (front, back) = bytes.split_at(rng.usize(..=bytes.len()));
        let field_type = pick(&mut rng, &TYPES);
        let max = rng.bool().then(|| rng.usize(1..60));
        let record = render(&object("$a", field_type, max), &[&bytes]);
        assert_eq!(render(&object("$a$b", field_type, max), &[front, back]), record);

        let parsed: Value = serde_json::from_slice(&record).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        match (field_type, max) {
            (FieldType::String, None) => assert_eq!(parsed["f"], *text),
            (FieldType::String, _) => assert!(text.starts_with(parsed["f"].as_str().unwrap())),
            (FieldType::NoQuery, None) => assert_eq!(parsed["f"], text.split('?').next().unwrap()),
            (FieldType::Base64, None) => {
                let engine = base64::engine::general_purpose::STANDARD;
                assert_eq!(engine.decode(parsed["f"].as_str().unwrap()).unwrap(), bytes);
            }
            _ => {}
        }
    }
}

fn nearly_json(rng: &mut Rng) -> Vec<u8> {
    let sample = br#" {"a":[1,-0.5e+2,true,null,{},[ ]],"\u00e9\ud83d\ude00\n":{"b" : false}} "#;
    let mut bytes = sample.to_vec();
    for _ in 0..rng.usize(..3) {
        let at = rng.usize(..bytes.len());
        let byte = if rng.bool() { pick(rng, sample) } else { rng.u8(..) };
        match rng.u8(..3) {
            0 => bytes[at] = byte,
            1 => bytes.insert(at, byte),
            _ => drop(bytes.remove(at)),
        }
    }
    bytes
}

#[test]
fn json_is_embedded_exactly_when_an_independent_parser_takes_it() {
    let mut rng = seeded();
    let format = object("$a", FieldType::Json, None);
    for _ in 0..100_000 {
        let bytes = nearly_json(&mut rng);
        let expected = serde_json::from_slice::<Value>(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        let parsed: Value = serde_json::from_slice(&render(&format, &[&bytes])).unwrap();
        assert_eq!(parsed, json!({ "f": expected }), "{}", bytes.escape_ascii());
    }
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(field(FieldType::Json, None, nested(64)), nested(64));
    assert_eq!(field(FieldType::Json, None, nested(65)), format!("\"{}\"", nested(65)));
    assert_eq!(field(FieldType::Json, None, "[1e999]"), "\"[1e999]\"");
}

#[test]
fn a_record_is_one_line_whatever_its_values_and_names_hold() {
    for end in ["\n", "\r\n", "\r"] {
        let saved = ["", "{", " \"a\": [1,", "2],", " \"b\": \"x\\ny\"", "}", ""].join(end);
        assert_eq!(field(FieldType::Json, None, &saved), r#"{ "a": [1,2], "b": "x\ny"}"#);

        let others = [format!("1{end}"), format!("1{end}2"), format!("1,{end}2"), end.repeat(99)];
        for value in others.iter().chain([&saved]) {
            for (field_type, text) in TYPES.into_iter().flat_map(|it| [(it, "$a"), (it, "$a\n")]) {
                let mut builder = JsonBuilder::default();
                builder.add(end.as_bytes(), template(text), Encoding::of(field_type)).unwrap();
                let record = render(&builder.build(), &[value.as_bytes()]);
                let has_line_end = record.contains(&b'\n') || record.contains(&b'\r');
                assert!(!has_line_end, "{}", record.escape_ascii());
            }
        }
    }
    assert_eq!(field(FieldType::Json, None, "1\n2"), r#""1\n2""#);
}

/// Every variable holds this.
struct Only(Held<'static>);

impl Variables<usize> for Only {
    fn get<'a>(&'a self, _: usize, _: &'a mut Scratch) -> Held<'a> {
        self.0
    }
}

#[test]
fn a_computed_number_renders_as_its_text_would_in_any_room() {
    let mut rng = seeded();
    let lines =
        [Escape::Default, Escape::Json, Escape::None].map(|it| Format::line(template("$a"), it));
    let objects = TYPES.into_iter().flat_map(|it| [None, Some(4)].map(|max| object("$a", it, max)));
    let formats: Vec<_> = lines.into_iter().chain(objects).collect();
    let edges =
        (0..20).flat_map(|power| [10_u64.pow(power) - 1, 10_u64.pow(power)]).chain([u64::MAX]);
    for number in edges.chain((0..2_000).map(|_| rng.u64(..) >> rng.u32(..64))) {
        for (value, text) in [
            (Held::Number(number), format!("{number}")),
            (Held::Padded(number), format!("{number:03}")),
            (Held::Seconds(number), format!("{}.{:03}", number / 1000, number % 1000)),
        ] {
            for format in &formats {
                let expected = render(format, &[text.as_bytes()]);
                let mut exact = vec![0; expected.len()];
                assert_eq!(format.render(&Only(value), &mut exact[1..]), None, "{text}");
                assert_eq!(format.render(&Only(value), &mut exact), Some(expected.len()), "{text}");
                assert_eq!(exact, expected, "{text}");
            }
        }
    }
}
