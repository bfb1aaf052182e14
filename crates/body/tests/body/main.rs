//! The reader beside serde_json and the codecs' own libraries, and on the worst that can be sent.

mod exercise;

use std::io::Write;

use exercise::{POINTERS, pointer, read};
use ngx_kafka_body::{Encoding, Error, MAX_BODY, MAX_VALUES, Pointer, Reader, Shape, find};
use ngx_kafka_testkit::{Meter, Rng, awkward_bytes, measure_allocations, pick, seeded};

#[global_allocator]
static METER: Meter = Meter;

fn space(rng: &mut Rng) -> &'static str {
    pick(rng, &["", "", "", "", "", " ", "\t", "\r\n", "\n    "])
}

fn string(rng: &mut Rng) -> String {
    let pieces = [
        "a",
        "b",
        "é€😀",
        " ",
        "\\\"",
        "\\\\",
        "\\n",
        "\\/",
        "\\u0061",
        "\\ud83d\\ude00",
        "\\ud83d",
        "]},:",
        "sixteen and more plain bytes",
    ];
    let text: String = (0..rng.usize(..4)).map(|_| pick(rng, &pieces)).collect();
    format!("\"{text}\"")
}

/// It has an array at `path`, unless chance has it otherwise.
fn value(rng: &mut Rng, path: &[&str], depth: usize) -> String {
    let is_on_path = !path.is_empty() && rng.u8(..20) > 0;
    let kind = match path.first() {
        Some(&("1" | "[]")) if is_on_path => 0,
        Some(_) if is_on_path => 1,
        _ => rng.usize(if depth > 4 { 2 } else { 0 }..5),
    };
    let wanted = |index| if is_on_path && index == 1 { &path[1..] } else { &[] };
    let count = rng.usize(if is_on_path { 2 } else { 0 }..4);
    let item = |index| {
        let name = match (kind, wanted(index)) {
            (0, _) => String::new(),
            (_, [_, ..]) => format!("\"{}\"{}:", path[0], space(rng)),
            _ => format!("{}{}:", string(rng), space(rng)),
        };
        format!("{}{name}{}", space(rng), value(rng, wanted(index), depth + 1))
    };
    let text = match kind {
        0 => format!("[{}]", (0..count).map(item).collect::<Vec<_>>().join(",")),
        1 => format!("{{{}}}", (0..count).map(item).collect::<Vec<_>>().join(",")),
        2 => string(rng),
        3 => pick(
            rng,
            &["0", "-0", "12", "-1.50", "1e9", "2.5E-3", "1e+999", "18446744073709551616"],
        )
        .into(),
        _ => pick(rng, &["true", "false", "null", "[ ]", "{ }"]).into(),
    };
    format!("{}{text}{}", space(rng), space(rng))
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..=bytes.len());
    match rng.u8(..4) {
        0 => bytes.truncate(at),
        1 if at < bytes.len() => drop(bytes.remove(at)),
        2 => bytes.insert(at, rng.u8(..)),
        _ => bytes.insert(at, pick(rng, b"\"\\,:[]{}0-.e \n")),
    }
}

/// With `CORPUS=folder`, this writes inputs there for the fuzzer to start from.
fn keep(target: &str, round: usize, input: &[u8]) {
    if let (Ok(corpus), 0..40) = (std::env::var("CORPUS"), round) {
        std::fs::create_dir_all(format!("{corpus}/{target}")).unwrap();
        std::fs::write(format!("{corpus}/{target}/{round}"), input).unwrap();
    }
}

#[test]
fn generated_and_damaged_json_is_read_as_serde_json_reads_it() {
    const ROUNDS: usize = 4000;
    let mut rng = seeded();
    let mut with_records = 0;
    for round in 0..ROUNDS {
        let choice = rng.usize(..POINTERS.len());
        let path: Vec<_> = POINTERS[choice].split('/').skip(1).chain(["[]"]).collect();
        let mut body = pick(&mut rng, &["", "", "\u{feff}"]).to_owned();
        for _ in 0..pick(&mut rng, &[1, 1, 2, 3]) {
            let value = value(&mut rng, &path, 0);
            body += &if round % 2 == 0 { value } else { value.replace('\n', "") + "\n" };
        }
        let mut body = body.into_bytes();
        let found = read(&Shape::Json(pointer(POINTERS[choice])), None, &body, 100);
        with_records += usize::from(found.is_ok_and(|records| !records.is_empty()));
        for _ in 0..3 {
            let input = [&[choice as u8, rng.u8(..40)], &body[..]].concat();
            keep("body_json", round, &input);
            exercise::json(&input);
            damage(&mut rng, &mut body);
        }
    }
    assert!(with_records > ROUNDS / 2, "only {with_records} bodies had records");
}

fn split(path: &str, body: &str) -> Result<Vec<String>, String> {
    texts(&Shape::Json(pointer(path)), body)
}

fn texts(shape: &Shape, body: &str) -> Result<Vec<String>, String> {
    let values = read(shape, None, body.as_bytes(), 5).map_err(|error| error.to_string())?;
    Ok(values.into_iter().map(|it| String::from_utf8(it).unwrap()).collect())
}

#[test]
fn a_record_is_its_own_text_without_white_space() {
    let body =
        "\u{feff}[ { \"a\" : 1.50 ,\r\n \"b\": \"x \\u0079\" }, 1e999 ]\n\u{feff}[[ ]]{}\"s\"7";
    let expected = [r#"{"a":1.50,"b":"x \u0079"}"#, "1e999", "[]", "{}", "\"s\"", "7"];
    assert_eq!(split("", body).unwrap(), expected);
    assert_eq!(split("/a~1b/~0", r#"{"a\/b": {"\u007e": [1]}}"#).unwrap(), ["1"]);
}

#[test]
fn a_refusal_names_its_cause_and_place() {
    let deep = "[".repeat(129);
    let long = "1".repeat(1001);
    for (path, body, expected) in [
        ("", "{\"a\":", "the JSON ends too soon at line 1, column 6"),
        ("", "[1,\r\n 2,\n ]", "a comma before the closing bracket at line 3, column 2"),
        ("", "[NaN]", "NaN or Infinity, which JSON does not have, at line 1, column 2"),
        ("", "// a\n1", "a comment, which JSON does not have, at line 1, column 1"),
        ("", "{a:1}", "expected a name in double quotes at line 1, column 2"),
        ("", "[\"a\nb\"]", "a line end or control character in a string at line 1, column 4"),
        ("", "[01]", "an invalid number at line 1, column 2"),
        ("", &deep, "arrays and objects are nested over 128 deep at line 1, column 129"),
        ("", &long, "a number of over 1000 characters at line 1, column 1"),
        ("/a", "a=1", "expected a value at line 1, column 1"),
        ("/a", "{\"b\":[]}", "expected an array at \"/a\", but the body has nothing there"),
        ("/a", "{\"a\":{}}", "expected an array at \"/a\", but the value there is not one"),
        ("/a", "{\"a\":[],\"a\":[]}", "but a name on the way there is given twice"),
    ] {
        let message = split(path, body).unwrap_err();
        assert!(message.ends_with(expected), "{body}: {message}");
    }
    assert!(split("", &(deep[1..].to_owned() + &"]".repeat(128) + &long[1..])).is_ok());
    let message = texts(&Shape::Lines { are_json: true }, "1\n\n{\n}").unwrap_err();
    assert_eq!(message, "the line ends within a value at line 3, column 2");
}

#[test]
fn a_pointer_is_as_in_rfc_6901() {
    for bad in ["a", "/~", "/~2", &"/a".repeat(33)] {
        assert!(Pointer::parse(bad.as_bytes()).is_none(), "{bad}");
    }
    let record = br#"{"": [7, "\ud83d"], "01": 1, "id": "a", "id": "b\n"}"#;
    let at = |path| find(record, &pointer(path)).map(|it| String::from_utf8(it.into()).unwrap());
    assert_eq!(
        ["//0", "//1", "/01", "/id"].map(|path| at(path).unwrap()),
        ["7", "\u{fffd}", "1", "b\n"]
    );
    assert_eq!(["//00", "//+0", "//2", "/id/0"].map(at), [None, None, None, None]);
    assert_eq!(find(br#"{"id": "a", "cut": "#, &pointer("/id")), None);
}

fn encode(encoding: Encoding, bytes: &[u8]) -> Vec<u8> {
    let level = flate2::Compression::fast();
    let mut out = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
    match encoding {
        Encoding::Gzip => flate2::write::GzEncoder::new(&mut out, level).write_all(bytes).unwrap(),
        Encoding::Deflate => {
            flate2::write::ZlibEncoder::new(&mut out, level).write_all(bytes).unwrap();
        }
        Encoding::Zstd => drop(zstd_safe::compress(&mut out, bytes, 1).unwrap()),
        Encoding::Snappy => return snap::raw::Encoder::new().compress_vec(bytes).unwrap(),
    }
    out
}

#[test]
fn each_encoding_is_decoded_in_steps_as_its_library_does_at_once() {
    let mut rng = seeded();
    let whole = Shape::Whole { is_json: false };
    for round in 0..400 {
        let encoding = Encoding::ALL[round % 4];
        let longest = pick(&mut rng, &[1, 50, 50, 3000]);
        let pieces = [(); 4].map(|()| awkward_bytes(&mut rng, longest));
        let plain: Vec<_> = (0..rng.usize(..100)).flat_map(|_| pick(&mut rng, &pieces)).collect();
        let mut body = encode(encoding, &plain);
        let step = pick(&mut rng, &[1, 7, 1000, 100_000]);
        assert!(read(&whole, Some(encoding), &body, step).unwrap().concat() == plain);
        let cut = &body[..rng.usize(1..body.len().max(2))];
        if cut.len() < body.len() {
            assert_eq!(read(&whole, Some(encoding), cut, step), Err(Error::Damaged(encoding)));
        }
        let longer = [&body[..], b"and more"].concat();
        assert_eq!(read(&whole, Some(encoding), &longer, step), Err(Error::Damaged(encoding)));
        if matches!(encoding, Encoding::Gzip | Encoding::Zstd) {
            let twice = read(&whole, Some(encoding), &body.repeat(2), step);
            assert!(twice.unwrap().concat() == plain.repeat(2));
        }
        for _ in 0..4 {
            let input = [&[(round % 4) as u8, rng.u8(..)], &body[..]].concat();
            keep("body_encoded", round, &input);
            exercise::encoded(&input);
            damage(&mut rng, &mut body);
        }
    }
}

#[test]
fn snappy_copies_from_further_back_than_its_own_encoder_would() {
    let text = b"0123456789".repeat(7000);
    // This is the length 70,010, a literal of 70,000, and a copy of 10 from the start.
    let body = [b"\xfa\xa2\x04\xf8\x6f\x11\x01", &text[..], b"\x27\x70\x11\x01\x00"].concat();
    let found = read(&Shape::Whole { is_json: false }, Some(Encoding::Snappy), &body, 1000);
    assert!(found.unwrap().concat() == b"0123456789".repeat(7001));
}

/// Returns the outcome, the number of steps, and the most that was allocated at once.
fn spend(
    shape: Shape,
    encoding: Option<Encoding>,
    mut body: &[u8],
) -> (Option<Error>, usize, isize) {
    let mut steps = 0;
    let (result, allocations) = measure_allocations(|| {
        let mut reader = Reader::new(shape, encoding, body.len(), 4 << 20)?;
        while !reader.step(&mut body)? {
            steps += 1;
        }
        Ok(())
    });
    (result.err(), steps, allocations.peak)
}

#[test]
fn a_bomb_costs_no_more_than_the_limit() {
    let json = || Shape::Json(Pointer::default());
    for encoding in Encoding::ALL {
        let (error, _, peak) =
            spend(json(), Some(encoding), &encode(encoding, &vec![b' '; 16 << 20]));
        assert_eq!(error, Some(Error::TooLarge(4 << 20)));
        assert!(peak < 5 << 20, "{encoding:?} took {peak} bytes");
    }
    // Each frame has one raw byte. Their headers ask for windows of 8 MB, 9 MB and 2 GB.
    let frame = |window| [0x28, 0xb5, 0x2f, 0xfd, 0, window, 9, 0, 0, b'1'];
    let errors = [0x68, 0x69, 0xa8].map(|it| spend(json(), Some(Encoding::Zstd), &frame(it)).0);
    assert_eq!(errors, [None, Some(Error::WindowTooLarge), Some(Error::WindowTooLarge)]);

    let elements = |count| format!("[{}{{}}]", "{},".repeat(count - 1));
    assert_eq!(spend(json(), None, elements(MAX_VALUES).as_bytes()).0, None);
    for count in [MAX_VALUES + 1, 1_000_000] {
        let (error, steps, _) = spend(json(), None, elements(count).as_bytes());
        assert!(error == Some(Error::TooManyValues) && steps < 50, "{error:?} after {steps}");
    }
    assert!(Reader::new(json(), None, MAX_BODY + 1, usize::MAX).is_err());
}

#[test]
fn no_step_takes_in_all_of_a_long_token_or_of_input_that_decodes_to_nothing() {
    const LEN: usize = 1 << 20;
    let json = || Shape::Json(pointer("/a"));
    let long = |text: &str| text.repeat(LEN / text.len());
    let empty = |encoding| (Some(encoding), encode(encoding, b"").repeat(LEN / 20));
    for (shape, (encoding, body)) in [
        (json(), (None, format!("{{\"a\":[\"{}\"]}}", long("\\n")).into())),
        (json(), (None, format!("{{\"{}\":1,\"a\":[]}}", long("é")).into())),
        (json(), (None, long(" ").into())),
        (json(), (None, long("\u{feff}").into())),
        (Shape::Lines { are_json: false }, (None, long(" ").into())),
        (json(), empty(Encoding::Gzip)),
        (json(), empty(Encoding::Zstd)),
    ] {
        let (error, steps, _) = spend(shape, encoding, &body);
        assert!(error.is_none() && steps >= 64, "{error:?} after {steps} steps");
    }
}
