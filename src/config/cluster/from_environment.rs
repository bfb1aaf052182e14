//! The `_env` form that every setting has, and the warning that leads to it.

use crate::config::environment::EnvironmentVariable;
use crate::config::values::Value;
use crate::nginx::{Conf, ConfError};

pub const SUFFIX: &str = "_env";
/// Azure Event Hubs has every client log in under this name.
const AZURE_USER: &[u8] = b"$ConnectionString";

/// What a setting takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    File,
    OneWord,
    Words,
}

pub enum Arguments {
    Found {
        variable: String,
        words: Vec<Vec<u8>>,
    },
    /// An empty `default=` leaves the setting out.
    LeftOut,
    /// Only the master can know them.
    Unknown,
}

/// Looks up what `values`, the arguments of the setting's `_env` form, stand for. A setting that
/// takes one argument gets the whole value, so that no secret or path is ever split.
pub fn look_up(
    setting: &str,
    takes: Takes,
    values: &[Value],
    conf: &mut Conf,
) -> Result<Arguments, ConfError> {
    let variable = EnvironmentVariable::parse(&format!("{setting}{SUFFIX}"), values)?;
    let words = match variable.read(conf)? {
        None => return Ok(Arguments::Unknown),
        Some(text) if text.is_empty() => return Ok(Arguments::LeftOut),
        Some(text) if takes == Takes::File => vec![file(setting, variable.name, text, conf)?],
        Some(text) if takes == Takes::OneWord => vec![text],
        Some(text) => {
            let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            words.map(Vec::from).collect()
        }
    };
    Ok(Arguments::Found { variable: variable.name.into(), words })
}

/// Warns of arguments that were probably meant to be expanded. It shows none of them.
pub fn warn_of_references(setting: &str, values: &[Value], conf: &Conf) {
    let is_secret = setting.ends_with("password");
    let has_reference = |value: &Value| match value.text {
        AZURE_USER => false,
        // Generated passwords have a `$` now and then, so only a whole one counts.
        text if is_secret => after_reference(text).is_some_and(<[u8]>::is_empty),
        text => (0..text.len()).any(|at| after_reference(&text[at..]).is_some()),
    };
    if values.iter().any(has_reference) {
        let text = format!(
            "\"{setting}\" takes \"$\" literally: to read an environment variable, write \
             \"{setting}{SUFFIX} NAME\""
        );
        conf.warn(&conf.place(), &text);
    }
}

/// Returns the argument of a setting that takes a file. A variable that names none may well hold the
/// secret itself, so it must not reach an error that shows the file's name.
fn file(setting: &str, variable: &str, text: Vec<u8>, conf: &Conf) -> Result<Vec<u8>, String> {
    let takes_pem = setting.contains("certificate");
    if takes_pem && text.starts_with(b"data:") {
        Ok(text)
    } else if takes_pem && memchr::memmem::find(&text, b"-----BEGIN").is_some() {
        // Platforms such as Heroku put certificates and keys themselves in variables.
        Ok([b"data:", &text[..]].concat())
    } else if let Err(error) = conf.file_path(&text).metadata() {
        let other = if takes_pem { ", or PEM" } else { "" };
        Err(format!(
            "the environment variable \"{variable}\": \"{setting}\" takes a file's name{other}: \
             {error}; the value is not shown, since it may be a secret"
        ))
    } else {
        Ok(text)
    }
}

/// Returns what follows the `$NAME`, `${NAME}` or `$(NAME)` that `text` starts with.
fn after_reference(text: &[u8]) -> Option<&[u8]> {
    let after = |rest: &[u8], closer: u8| Some(memchr::memchr(closer, rest)? + 1);
    let rest = text.strip_prefix(b"$")?;
    let len = match rest.first()? {
        b'{' => after(rest, b'}')?,
        b'(' => after(rest, b')')?,
        b'A'..=b'Z' | b'a'..=b'z' | b'_' => {
            rest.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count()
        }
        _ => return None,
    };
    Some(&rest[len..])
}
