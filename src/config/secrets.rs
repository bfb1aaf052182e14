//! Files of passwords, tokens and certificates, as people save them. No error shows their contents.

mod not_pem;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ngx_kafka_client::Secret;

use self::not_pem::Format;
use crate::nginx::tls::Pem;

pub const MAX_SECRET: usize = 64 * 1024;
const MAX_PEM: usize = 4 * 1024 * 1024;
const MAX_KEYTAB: usize = 4 * 1024 * 1024;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Returns the file's one line. Spaces belong to it.
pub fn read_line(path: &Path) -> Result<String, String> {
    match &read_passwords(path)?[..] {
        [line] => Ok(line.clone()),
        _ => Err(format!("{path:?} has more than one line")),
    }
}

/// An editor or a pasted line leaves these behind, and nobody sees them.
pub fn warning_of_spaces(path: &Path, line: &str) -> Option<String> {
    (line.trim() != line).then(|| {
        format!(
            "the line in {path:?} starts or ends with white space, which is taken as part of it"
        )
    })
}

/// Returns every line that is not blank. There is at least one.
pub fn read_passwords(path: &Path) -> Result<Vec<String>, String> {
    let text = String::from_utf8(read(path, MAX_SECRET)?).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| format!("{path:?} is not text in UTF-8"))?;
    let lines = text.trim_start_matches(BYTE_ORDER_MARK).split(['\r', '\n']);
    let lines: Vec<String> =
        lines.filter(|line| !line.trim().is_empty()).map(String::from).collect();
    if lines.is_empty() {
        return Err(format!("{path:?} is empty"));
    }
    Ok(lines)
}

pub fn read_token(path: &Path) -> Result<Secret, String> {
    let text = read_passwords(path)?.join("\n");
    let is_token = text.trim().bytes().all(|byte| byte.is_ascii_graphic());
    is_token.then(|| text.trim().into()).ok_or_else(|| {
        format!("{path:?} must hold the token alone: one line of ASCII, without spaces")
    })
}

pub fn check_keytab(path: &Path) -> Result<(), String> {
    match read(path, MAX_KEYTAB)?[..] {
        [5, 1 | 2, ..] => Ok(()),
        _ => Err(format!("{path:?} is not a keytab: if it is in base64, decode it")),
    }
}

/// `value` is a file's name, or `data:` and the text itself, as in nginx's own directives.
pub fn pem(setting: &str, value: &[u8], locate: impl Fn(&[u8]) -> PathBuf) -> Result<Pem, String> {
    let inline = value.strip_prefix(b"data:");
    // Lua can pass a file's contents, which must not be shown as the name of a missing file.
    let contents =
        inline.or(Some(value).filter(|it| it.contains(&0) || str::from_utf8(it).is_err()));
    if let Some(format) = contents.and_then(Format::of) {
        let command = format.conversion(Path::new("FILE"));
        return Err(format!("\"{setting}\" is {format}, not PEM: convert it with `{command}`"));
    }
    match inline {
        Some(text) => Ok(Pem { origin: format!("\"{setting}\""), text: text.into() }),
        None if value.windows(10).any(|word| word == b"-----BEGIN") => {
            Err(format!("\"{setting}\" takes a file's name, or \"data:\" and then PEM"))
        }
        None => read_pem(&locate(value)),
    }
}

pub fn read_pem(path: &Path) -> Result<Pem, String> {
    let bytes = read(path, MAX_PEM)?;
    if let Some(format) = Format::of(&bytes) {
        let command = format.conversion(path);
        return Err(format!(
            "{path:?} is {format}, not PEM: run `{command}`, and name the new file instead"
        ));
    }
    // Files that were joined each bring their mark, and may lack the newline between them.
    let text = String::from_utf8_lossy(&bytes).replace(BYTE_ORDER_MARK, "");
    let text = text.replace("-----BEGIN", "\n-----BEGIN");
    Ok(Pem { origin: format!("{path:?}"), text: text.into() })
}

fn read(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path:?}: {error}"))?;
    match bytes[..] {
        [] => Err(format!("{path:?} is empty")),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(format!("{path:?} is UTF-16: save it as UTF-8")),
        _ if bytes.len() > limit => Err(format!("{path:?} is over {} kB", limit / 1024)),
        _ => Ok(bytes),
    }
}
