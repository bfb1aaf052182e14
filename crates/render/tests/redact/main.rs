mod exercise;
mod planted;

use std::net::{Ipv4Addr, Ipv6Addr};

use exercise::{DROPPED, KEPT, apply, stored};
use ngx_kafka_render::redact::{HeaderFilter, MAX_DEPTH, MAX_HEADERS, MAX_VALUE};
use ngx_kafka_render::redact::{Names, Prefixes, Redactor, Selection};
use ngx_kafka_testkit::{Meter, Rng, awkward_bytes, pick, seeded};
use planted::has_secret;

#[global_allocator]
static METER: Meter = Meter;

fn text(redactor: &Redactor, value: &str) -> Option<String> {
    apply(redactor, value.as_bytes()).map(|bytes| String::from_utf8(bytes).unwrap())
}

#[track_caller]
fn assert_gives(redactor: &Redactor, cases: &[(&str, &str)]) {
    for (value, expected) in cases {
        assert_eq!(text(redactor, value).as_deref(), Some(*expected), "{value}");
    }
}

#[track_caller]
fn assert_not_understood(redactor: &Redactor, values: &[&str]) {
    for value in values {
        assert_eq!(text(redactor, value), None, "{value}");
    }
}

/// Each start of the value is understood, and has no secret left in it.
#[track_caller]
fn assert_safe_at_every_cut(redactor: &Redactor, value: &str) {
    for len in 1..=value.len() {
        let cut = &value.as_bytes()[..len];
        let result = apply(redactor, cut).unwrap_or_else(|| panic!("{}", cut.escape_ascii()));
        assert!(!has_secret(&result), "{} gave {}", cut.escape_ascii(), result.escape_ascii());
    }
}

fn dropping() -> Redactor {
    Redactor::Query(Selection::Drop(Names::new(DROPPED)))
}

fn keeping() -> Redactor {
    Redactor::Query(Selection::Keep(Names::new(KEPT)))
}

fn json() -> Redactor {
    Redactor::Json(Names::new(DROPPED))
}

#[test]
fn an_address_becomes_its_network() {
    let redactor = Redactor::Ip(Prefixes { v4: 24, v6: 48 });
    let cases = [
        ("192.0.2.77", "192.0.2.0"),
        ("2001:db8::1", "2001:db8::"),
        ("2001:DB8:a:b:c:d:e:f", "2001:db8:a::"),
        ("::ffff:192.0.2.77", "192.0.2.0"),
        ("::ffff:c000:24d", "192.0.2.0"),
        ("192.0.2.77:443,[2001:db8::1]:443,\t[::1] ", "192.0.2.0, 2001:db8::, ::"),
    ];
    assert_gives(&redactor, &cases);
    assert_not_understood(&redactor, &["", "unix:", "192.0.2", "192.0.2.77, unknown", "::1,"]);
}

#[test]
fn any_prefix_keeps_just_its_bits() {
    let mut rng = seeded();
    for _ in 0..5_000 {
        let prefixes = Prefixes { v4: rng.u32(..=32), v6: rng.u32(..=128) };
        let bits = rng.u128(..) | 1 << 127;
        let list = format!("{}, {}", Ipv4Addr::from_bits(bits as u32), Ipv6Addr::from_bits(bits));
        let masked = text(&Redactor::Ip(prefixes), &list).unwrap();
        let (v4, v6) = masked.split_once(", ").unwrap();
        let expected = |bits: String, kept: u32| {
            format!("{:0<width$}", &bits[..kept as usize], width = bits.len())
        };
        let v4 = v4.parse::<Ipv4Addr>().unwrap().to_bits();
        let v6 = v6.parse::<Ipv6Addr>().unwrap().to_bits();
        assert_eq!(format!("{v4:032b}"), expected(format!("{:032b}", bits as u32), prefixes.v4));
        assert_eq!(format!("{v6:0128b}"), expected(format!("{bits:0128b}"), prefixes.v6));
    }
}

#[test]
fn a_hash_is_the_first_half_of_rfc_4231s() {
    let cases = [("what do ya want for nothing?", "5bdcc146bf60754e6a042426089575c7"), ("", "")];
    assert_gives(&Redactor::hash(b"Jefe"), &cases);
    let data = "Test Using Larger Than Block-Size Key - Hash Key First";
    assert_gives(&Redactor::hash(&[0xaa; 131]), &[(data, "60e431591ee0b67f0d8a26aacbf5b77f")]);
}

#[test]
fn a_query_loses_the_values_that_are_not_wanted() {
    assert_gives(
        &dropping(),
        &[
            ("/a?token=a&token=b", "/a?token=REDACTED&token=REDACTED"),
            ("token&pw=&&q=pw", "token&pw=REDACTED&&q=pw"),
            ("https://h/#token=a&q=1", "https://h/#token=REDACTED&q=1"),
            ("/a;token=a?q=1", "/a;token=REDACTED"),
            ("q=%2F%3Ftoken%3Da%26b&p=1", "q=%2F%3Ftoken%3DREDACTED&p=1"),
            ("to%E2%84%AAen=a", "to%E2%84%AAen=REDACTED"),
            ("token[a%3Bb]=a", "token[a%3Bb]=REDACTED"),
            (r#"?"a"&pw=a"#, r#"?"a"&pw=REDACTED"#),
            ("", ""),
        ],
    );
    let whole = Redactor::Query(Selection::Drop(Names::new(["a[b]", "api key"])));
    assert_gives(&whole, &[("a%5Bb]=1&a=2&api+key=3", "a%5Bb]=REDACTED&a=2&api+key=REDACTED")]);
    assert_gives(
        &keeping(),
        &[
            ("/a=b/c?Q=a=b&x=1&flag", "/a=b/c?Q=a=b&x=REDACTED&flag"),
            ("GET /a?q=1 HTTP/1.1", "GET /a?q=1 HTTP/1.1"),
            ("x=a?q=1&page=2", "x=REDACTED&page=2"),
            ("/x&key=1", "/x&key=REDACTED"),
            ("x%26q=1", "x%26q=REDACTED"),
            ("/a?token%3Da%26b&q=1", "/a?token%3DREDACTED&q=1"),
            ("q%3D1=a&q=a%3Db", "q%3D1=REDACTED&q=a%3Db"),
        ],
    );
    let others = [r#"{"pw":"a?q=1"}"#, "<pw>a</pw>", "--b\r\nname=pw", "my pw is a", "\x1f\x08"];
    assert_not_understood(&keeping(), &others);
    assert_not_understood(&dropping(), &others);
}

#[test]
fn a_uri_loses_its_user_and_password() {
    let cases = [
        ("https://a:b;c&d@e@host/f@g?q=h@i", "https://REDACTED@host/f@g?q=h@i"),
        ("GET ftp://a@host HTTP/1.1", "GET ftp://REDACTED@host HTTP/1.1"),
        ("https://a:b@host;pw=c", "https://REDACTED@host;pw=REDACTED"),
        ("https://host?q=a@b", "https://host?q=a@b"),
        ("/a://b@c", "/a://b@c"),
    ];
    assert_gives(&keeping(), &cases);
    assert_gives(&dropping(), &cases);
}

#[test]
fn no_secret_survives_in_a_query_and_all_else_does() {
    let mut rng = seeded();
    for _ in 0..3_000 {
        let (query, expected) = planted::query(&mut rng);
        let start = pick(&mut rng, &["", "?", "/a/b?", "https://host/?", "/#"]);
        let value = format!("{start}{query}");
        assert_eq!(text(&dropping(), &value).unwrap(), format!("{start}{expected}"));
        assert_safe_at_every_cut(&dropping(), &value);
        assert_safe_at_every_cut(&keeping(), &value);

        let kept = |query: &str| {
            let mut all: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
            all.retain(|(name, value)| KEPT.contains(&name.as_str()) && !value.contains('='));
            all
        };
        assert_eq!(kept(&text(&keeping(), &query).unwrap()), kept(&query));
    }
}

#[test]
fn json_loses_the_members_that_are_named() {
    assert_gives(
        &json(),
        &[
            (
                r#" {"pw" : 1 , "a":{"PW":[{}]}} "#,
                r#" {"pw" : "REDACTED" , "a":{"PW":"REDACTED"}} "#,
            ),
            (r#"{"a":1,"pw":"hunter2-lo"#, r#"{"a":1,"pw":"REDACTED""#),
            (r#"{"pw":{"a":["b "#, r#"{"pw":"REDACTED""#),
            (r#"["pw","a",{"a":"pw"}"#, r#"["pw","a",{"a":"pw"}"#),
            ("{\"pw\":1}\n{\"pw\":2}\n", "{\"pw\":\"REDACTED\"}\n{\"pw\":\"REDACTED\"}\n"),
            ("\u{feff}{\"pw\":1}", r#"{"pw":"REDACTED"}"#),
            (r#"{"a":"{\u0022pw\u0022:1}"}"#, r#"{"a":"REDACTED"}"#),
            (r#"["[\"{\\\"pw\\\":1}\"]"]"#, r#"["REDACTED"]"#),
            (r#"["say \"pw\" to: a"]"#, r#"["say \"pw\" to: a"]"#),
        ],
    );
    assert_not_understood(
        &json(),
        &["", " ", "pw=a", "{'pw':'a'}", "{pw:1}", r#"{"a":"b"c","pw":"d"}"#, r#"{"pw" "a"}"#],
    );
    assert_not_understood(
        &json(),
        &["4111 1111", r#"{"pw":1]"#, r#"{"pw":1}a"#, "[1,]", "[\"\n\"]"],
    );
}

#[test]
fn no_secret_survives_in_json_and_all_else_does() {
    let mut rng = seeded();
    for _ in 0..3_000 {
        let value = planted::json(&mut rng);
        serde_json::from_str::<serde_json::Value>(&value).unwrap();
        exercise::json(value.as_bytes());
        assert_safe_at_every_cut(&json(), &value);
    }
}

#[test]
fn no_secret_survives_in_headers_and_all_else_does() {
    let mut rng = seeded();
    for _ in 0..5_000 {
        exercise::headers(planted::headers(&mut rng).as_bytes());
    }
    let filter = HeaderFilter::keeping(&["Cookie".into(), "b".into()]);
    let headers = [("cookie", "a=1"), ("B", "2"), ("a", "3"), ("COOKIE", "b=2"), ("b", "1")];
    let headers = headers.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    let result = stored(100, |allocate| filter.apply(headers.into_iter(), allocate)).unwrap();
    assert_eq!(result, br#"{"b":"2, 1","cookie":"a=1; b=2"}"#);
}

#[test]
fn a_result_is_whole_however_much_it_has_grown() {
    for count in 0..400 {
        for padding in [0, 5_000] {
            let start = format!("q={}", "a".repeat(padding));
            let expected = start.clone() + &"&pw=REDACTED".repeat(count);
            assert_gives(&dropping(), &[(&(start + &"&pw=".repeat(count)), &expected)]);
        }
    }
}

#[test]
fn what_is_beyond_a_limit_is_not_understood() {
    let nested = |depth| "[".repeat(depth) + "{\"pw\":7";
    assert!(text(&json(), &nested(MAX_DEPTH - 1)).unwrap().ends_with("\"REDACTED\""));
    assert_eq!(text(&json(), &nested(MAX_DEPTH)), None);

    let query = format!("pw={}", "7".repeat(MAX_VALUE - 2));
    assert_gives(&dropping(), &[(&query[..MAX_VALUE], "pw=REDACTED")]);
    assert!(text(&dropping(), &query).is_none());

    let filter = HeaderFilter::dropping(&[]);
    let of = |count| {
        stored(count, |allocate| {
            filter.apply([(&b"a"[..], &b"1"[..])].into_iter().cycle().take(count), allocate)
        })
    };
    assert!(of(MAX_HEADERS).is_some() && of(MAX_HEADERS + 1).is_none());

    // A name that is too long to be compared hides nothing after it.
    let long = "a".repeat(5_000);
    assert_gives(&dropping(), &[(&format!("{long}[pw]=7"), &format!("{long}[pw]=REDACTED"))]);
    assert_gives(&keeping(), &[(&format!("q{long}=7"), &format!("q{long}=REDACTED"))]);
}

fn damaged(rng: &mut Rng, text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.usize(..4) {
        let at = rng.usize(..=bytes.len());
        let end = bytes.len().min(at + rng.usize(..2));
        let new =
            if rng.bool() { awkward_bytes(rng, 2) } else { vec![pick(rng, b"\"\\{}[]:,=&;%")] };
        bytes.splice(at..end, new);
    }
    bytes
}

/// With `CORPUS` set to a folder, this also writes the first inputs there for the fuzzer.
#[test]
fn damaged_values_keep_every_promise() {
    type Target = (&'static str, fn(&mut Rng) -> String, fn(&[u8]));
    let targets: [Target; 4] = [
        ("ip", |_| "192.0.2.77:1, [2001:db8::1], ::ffff:1.2.3.4".into(), exercise::ip),
        ("query", |rng| planted::query(rng).0, exercise::query),
        ("json", planted::json, exercise::json),
        ("headers", planted::headers, exercise::headers),
    ];
    let mut rng = seeded();
    for (name, generate, check) in targets {
        for round in 0..20_000 {
            let text = generate(&mut rng);
            check(&damaged(&mut rng, &text));
            if let Some(corpus) = std::env::var_os("CORPUS").filter(|_| round < 50) {
                let folder = std::path::Path::new(&corpus).join(format!("redact_{name}"));
                std::fs::create_dir_all(&folder).unwrap();
                std::fs::write(folder.join(round.to_string()), text).unwrap();
            }
        }
    }
}
