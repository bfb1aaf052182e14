//! Generated values with secrets planted in them. Only a secret has a `7`, so not even a secret's
//! first byte can get through unseen. The suite sends these through nginx too.

use ngx_kafka_testkit::{Rng, pick};

const SECRET_NAMES: [&str; 3] = ["pw", "token", "ключ"];
const OTHER_NAMES: [&str; 6] = ["q", "page", "tokens", "p", "xpw", "é"];

/// Whether anything of a secret is in it. Escapes are left out of account.
pub fn has_secret(text: &[u8]) -> bool {
    let is_in_escape = |at: usize| {
        text[at.saturating_sub(2)..at].contains(&b'%')
            || text[at.saturating_sub(5)..at].windows(2).any(|it| it == b"\\u")
    };
    (0..text.len()).any(|at| text[at] == b'7' && !is_in_escape(at))
}

fn in_any_case(rng: &mut Rng, name: &str) -> String {
    let change = |it: char| if rng.bool() { it.to_uppercase().next().unwrap() } else { it };
    name.chars().map(change).collect()
}

fn some_of(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(..5)).map(|_| pick(rng, pieces)).collect()
}

fn percent_encoded(rng: &mut Rng, name: &str) -> String {
    let encode = |byte: u8| match rng.u8(..4) {
        0 => format!("%{byte:02x}"),
        2.. if byte.is_ascii() => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    name.bytes().map(encode).collect()
}

/// Returns a query string, and what is to become of it when `pw`, `token` and `ключ` are dropped.
pub fn query(rng: &mut Rng) -> (String, String) {
    let mut original = Vec::new();
    let mut redacted = Vec::new();
    for _ in 0..rng.usize(1..7) {
        if rng.bool() {
            let name = pick(rng, &OTHER_NAMES);
            let value = some_of(rng, &["a", "+", "%26", "%", "/", "%C3%A9", "token"]);
            let parameter = format!("{}={value}", percent_encoded(rng, name));
            original.push(parameter.clone());
            redacted.push(parameter);
            continue;
        }
        let name = pick(rng, &SECRET_NAMES);
        let name = in_any_case(rng, name);
        let name = pick(rng, &["@", "@", "@[]", "user[@]", "a[@][0]"]).replace('@', &name);
        let before = pick(rng, &["", "", "", "q=a;", "q=/next?", "q=a#"]);
        let start = format!("{before}{}=", percent_encoded(rng, &name));
        let rest = some_of(rng, &["7", "=7", ";7", ";q=7", "?7", "#7", "%26q=7", "+7"]);
        original.push(format!("{start}7{rest}"));
        redacted.push(format!("{start}REDACTED"));
    }
    (original.join("&"), redacted.join("&"))
}

fn json_name(rng: &mut Rng, name: &str) -> String {
    let escape = |it: char| match rng.u8(..6) {
        0 => format!("\\u{:04x}", it as u32),
        1 => format!("\\u{:04X}", it as u32),
        _ => it.into(),
    };
    format!("\"{}\"", name.chars().map(escape).collect::<String>())
}

/// Returns an object in which members named `pw`, `token` and `ключ` hold secrets.
pub fn json(rng: &mut Rng) -> String {
    json_object(rng, 3, false)
}

fn json_object(rng: &mut Rng, depth: usize, is_secret: bool) -> String {
    let member = |rng: &mut Rng| {
        let has_secret_name = rng.u8(..3) == 0;
        let name = pick(rng, if has_secret_name { &SECRET_NAMES } else { &OTHER_NAMES[..] });
        let name = in_any_case(rng, name);
        let [a, b, c] = [(); 3].map(|()| pick(rng, &["", "", " ", "\r\n\t"]));
        let value = json_value(rng, depth, is_secret || has_secret_name);
        format!("{a}{}{b}:{c}{value}{a}", json_name(rng, &name))
    };
    let members: Vec<_> = (0..rng.usize(..4)).map(|_| member(rng)).collect();
    format!("{{{}}}", members.join(","))
}

fn json_value(rng: &mut Rng, depth: usize, is_secret: bool) -> String {
    let digit = if is_secret { "7" } else { "1" };
    match rng.u8(..if depth > 0 { 8 } else { 4 }) {
        0 => pick(rng, &["@", "-@.@e+@", "true", "null"]).replace('@', digit),
        1..4 => {
            let pieces = ["@", "\\\"@", "\\\\", "}@", "],@", "é@", "\\ud83d\\ude00  @", " pw "];
            format!("\"@{}\"", some_of(rng, &pieces)).replace('@', digit)
        }
        4 => {
            let elements = (0..rng.usize(..3)).map(|_| json_value(rng, depth - 1, is_secret));
            format!("[{}]", elements.collect::<Vec<_>>().join(" , "))
        }
        5 => {
            let name = pick(rng, &SECRET_NAMES);
            let name = in_any_case(rng, name);
            let space = pick(rng, &["", " ", "\r\n\t"]);
            let inner = format!("{{{}{space}:\"7\",\"q\":{digit}}}", json_name(rng, &name));
            (0..rng.usize(1..4)).fold(inner, |text, _| serde_json::to_string(&text).unwrap())
        }
        _ => json_object(rng, depth - 1, is_secret),
    }
}

/// Returns headers, one to a line, with secrets in those that carry credentials and in `x-key`.
pub fn headers(rng: &mut Rng) -> String {
    let secret = ["authorization", "proxy-authorization", "cookie", "set-cookie", "x-key", "x_key"];
    let header = |rng: &mut Rng| {
        let is_secret = rng.bool();
        let name = pick(rng, if is_secret { &secret } else { &["accept", "x-keys", "via"][..] });
        let value = some_of(rng, &["a", "\"", "\\", "é", "\t", ", ", ":"]);
        format!("{}:{}{value}", in_any_case(rng, name), if is_secret { "7" } else { "1" })
    };
    (0..rng.usize(..12)).map(|_| header(rng)).collect::<Vec<_>>().join("\n")
}
