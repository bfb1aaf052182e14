//! Addresses, and answers in every framing.

use ngx_kafka_credentials::http::{MAX_BODY, Response, ResponseReader, Url};
use ngx_kafka_testkit::{Rng, awkward_bytes, pick, seeded};

use crate::exercise::{self, read_in_pieces};
use crate::{add_to_corpus, damage};

fn frame(rng: &mut Rng, response: &Response) -> Vec<u8> {
    let interim = pick(rng, &["", "HTTP/1.1 100 Continue\r\n\r\n"]);
    let mut bytes = format!("{interim}HTTP/1.1 {} Words\r\nA: b\r\n", response.status).into_bytes();
    match rng.u8(..3) {
        0 => bytes.extend([b"\r\n", &response.body[..]].concat()),
        1 => {
            bytes.extend(format!("content-LENGTH:  {} \r\n\r\n", response.body.len()).bytes());
            bytes.extend([&response.body[..], b"ignored"].concat());
        }
        _ => {
            bytes.extend(b"Transfer-Encoding: Chunked\r\n\r\n");
            for chunk in response.body.chunks(rng.usize(1..300)) {
                bytes.extend(format!("{:x}{}\r\n", chunk.len(), pick(rng, &["", ";a=b"])).bytes());
                bytes.extend([chunk, b"\r\n"].concat());
            }
            bytes.extend(b"0\r\nTrailer: a\r\n\r\n");
        }
    }
    bytes
}

#[test]
fn an_answer_is_the_same_in_any_framing_and_any_pieces_and_damage_does_no_harm() {
    let rng = &mut seeded();
    for round in 0..2000 {
        let response =
            Response { status: pick(rng, &[200, 401, 503]), body: awkward_bytes(rng, 600) };
        let input = [vec![rng.u8(..)], frame(rng, &response)].concat();
        assert_eq!(exercise::http_response(&input), Some(response));
        for _ in 0..5 {
            exercise::http_response(&damage(rng, &input));
        }
        add_to_corpus("http_response", round % 20, &input);
    }
}

#[test]
fn an_answer_that_is_cut_short_is_not_taken_for_whole() {
    for whole in [
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwhole",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nwhole\r\n0\r\n",
    ] {
        assert_eq!(read_in_pieces(whole.as_bytes(), 1).unwrap().body, b"whole");
        for len in 0..whole.len() {
            let error = read_in_pieces(&whole.as_bytes()[..len], 1).unwrap_err();
            assert!(error.contains("closed the connection"), "{len}: {error}");
        }
    }
}

#[test]
fn whatever_has_no_end_is_refused_within_a_bound() {
    const OK: &str = "HTTP/1.1 200 OK\r\n";
    const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (start, rest) in [
        ("", "\r\n"),
        ("HTTP/1.1 200 ", "a"),
        ("", "HTTP/1.1 100 Continue\r\n\r\n"),
        (OK, "A: b\r\n"),
        (OK, "a"),
        ("HTTP/1.1 200 OK\r\n\r\n", "a"),
        (CHUNKED, "0"),
        (CHUNKED, "1;extension\r\na\r\n"),
        (CHUNKED, "1;a"),
    ] {
        let mut reader = ResponseReader::default();
        assert_eq!(reader.receive(start.as_bytes()), Ok(None));
        let piece = rest.repeat(1024 / rest.len());
        let end = (0..300).find_map(|_| reader.receive(piece.as_bytes()).transpose());
        assert!(matches!(end, Some(Err(_))), "{start}{rest}");
    }
}

#[test]
fn a_doubtful_head_is_refused_before_any_body() {
    for (head, complaint) in [
        ("302 Found\r\nLocation: /", "status 302, a redirect"),
        (&format!("200 OK\r\nContent-Length: {}", MAX_BODY + 1), "over 64 kB"),
        ("200 OK\r\nContent-Length: 1\r\nContent-Length: 2", "malformed Content-Length"),
        ("200 OK\r\nContent-Length: -1", "malformed Content-Length"),
        ("200 OK\r\nTransfer-Encoding: gzip, chunked", "other than chunked"),
        ("200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffff", "over 64 kB"),
        ("2000 OK", "not HTTP"),
    ] {
        let result =
            ResponseReader::default().receive(format!("HTTP/1.1 {head}\r\n\r\n").as_bytes());
        assert!(result.unwrap_err().contains(complaint), "{head}");
    }
}

#[test]
fn addresses_are_read_as_people_write_them_and_none_can_add_a_line() {
    let rng = &mut seeded();
    for (number, (text, shown)) in [
        ("https://Login.Example", "https://login.example/"),
        (" HTTPS://a:443/b/c?key=s3cret#d\n", "https://a/b/c"),
        ("http://a:443?b", "http://a:443/"),
        ("http://[0::1]:8080/%20", "http://[::1]:8080/%20"),
        ("http://[::80]", "http://[::80]/"),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(exercise::url(text.as_bytes()).unwrap().to_string(), shown);
        for _ in 0..2000 {
            exercise::url(&damage(rng, text.as_bytes()));
        }
        add_to_corpus("url", number, text.as_bytes());
    }
    for bad in [
        "a/b",
        "ftp://a",
        "https://",
        "https://a:0",
        "https://a/b c",
        "https://a/\r\nb",
        "https://u@a",
    ] {
        assert!(bad.parse::<Url>().is_err(), "{bad}");
    }
}
