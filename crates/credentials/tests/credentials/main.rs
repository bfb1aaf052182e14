//! Sources, the cache and the readers of answers. Nothing here opens a connection.

mod cache;
mod exercise;
mod http;
mod sources;

use std::{env, fs};

use ngx_kafka_testkit::{Rng, pick};

/// Changes, adds, removes or repeats a few bytes.
fn damage(rng: &mut Rng, whole: &[u8]) -> Vec<u8> {
    let mut bytes = whole.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = rng.usize(at..=bytes.len().min(at + 8));
        let noise = [rng.u8(..)];
        let repeated = bytes[at..end].repeat(rng.usize(..40));
        let new =
            pick(rng, &[&b""[..], b"\r\n", b"\\n", b"\"", b"<", b"-", b"9", &noise, &repeated]);
        bytes.splice(at..end, new.iter().copied());
    }
    bytes
}

/// Gives a fuzz target something valid to start from, if `CORPUS` names a folder.
fn add_to_corpus(target: &str, name: impl ToString, input: &[u8]) {
    if let Ok(corpus) = env::var("CORPUS") {
        let folder = format!("{corpus}/{target}");
        fs::create_dir_all(&folder).unwrap();
        fs::write(format!("{folder}/{}", name.to_string()), input).unwrap();
    }
}
