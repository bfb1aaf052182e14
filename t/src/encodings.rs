//! Bodies in each `Content-Encoding`, made by the codecs' own libraries.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

pub const ENCODINGS: [&str; 4] = ["gzip", "deflate", "zstd", "snappy"];

#[track_caller]
pub fn compress(encoding: &str, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    let mut out = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
    match encoding {
        "identity" => out.extend_from_slice(bytes),
        "gzip" => GzEncoder::new(&mut out, Compression::default()).write_all(bytes).unwrap(),
        "deflate" => ZlibEncoder::new(&mut out, Compression::default()).write_all(bytes).unwrap(),
        "zstd" => drop(zstd_safe::compress(&mut out, bytes, 3).unwrap()),
        "snappy" => out = snap::raw::Encoder::new().compress_vec(bytes).unwrap(),
        _ => panic!("{encoding} is no encoding"),
    }
    out
}
