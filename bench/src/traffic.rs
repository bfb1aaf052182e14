//! Requests and records that vary as real ones do. Every run gets the same.

use ngx_kafka_testkit::{Rng, pick};

const AGENTS: [&str; 5] = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "Mozilla/5.0 (X11; Linux x86_64; rv:127.0) Gecko/20100101 Firefox/127.0",
    "curl/8.5.0",
    "Mozilla/5.0 (compatible; \"ExampleBot\"/2.1; +https://example.org/bot)",
];
const SECTIONS: [&str; 5] =
    ["api/v2/orders", "products", "static/img", "search", "account/settings"];

pub fn requests(count: usize) -> impl Iterator<Item = String> {
    let mut rng = Rng::with_seed(1);
    (0..count).map(move |_| {
        let word =
            |rng: &mut Rng| (0..rng.usize(3..16)).map(|_| rng.alphanumeric()).collect::<String>();
        let mut target = format!("/{}/{}", pick(&mut rng, &SECTIONS), rng.u32(..1_000_000));
        if rng.bool() {
            target += &format!("?q={}&page={}", word(&mut rng), rng.u8(1..40));
        }
        let referer = match rng.u8(..4) {
            0 => String::new(),
            _ => format!("Referer: https://www.example.com/{}\r\n", word(&mut rng)),
        };
        let agent = pick(&mut rng, &AGENTS);
        format!(
            "GET {target} HTTP/1.1\r\nHost: www.example.com\r\nUser-Agent: {agent}\r\n{referer}\r\n"
        )
    })
}

/// An access log in JSON without its newlines, for records of any size to be cut from.
pub fn log_text(len: usize) -> String {
    let (mut lines, mut text) = (log_lines(), String::new());
    while text.len() < len {
        text.extend(lines.next());
    }
    text.truncate(len);
    text
}

/// The lines of an endless access log, from many clients.
pub fn log_lines() -> impl Iterator<Item = String> {
    let mut rng = Rng::with_seed(2);
    requests(usize::MAX).enumerate().map(move |(number, request)| {
        let header = |name| request.lines().find_map(|it| it.strip_prefix(name)).unwrap_or("");
        format!(
            r#"{{"time":"2026-01-31T09:30:{:06.3}Z","remote_addr":"10.{}.{}.{}","host":"www.example.com","method":"GET","uri":{:?},"protocol":"HTTP/1.1","status":{},"bytes_sent":{},"request_length":{},"request_time":0.{:03},"referer":{:?},"user_agent":{:?}}}"#,
            number as f64 / 1000.0,
            rng.u8(..4),
            rng.u8(..),
            rng.u8(..),
            request.split(' ').nth(1).unwrap(),
            pick(&mut rng, &[200, 200, 200, 200, 304, 404]),
            rng.u32(200..90_000),
            request.len(),
            rng.u32(..400),
            header("Referer: "),
            header("User-Agent: "),
        )
    })
}
