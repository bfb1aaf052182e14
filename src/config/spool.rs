//! `spool path [max_size=size] [after=time] [max_age=time]`

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ngx_kafka_client::Millis;

use super::values::{Value, set_once};
use crate::nginx::{Conf, ConfError};

const MB: usize = 1024 * 1024;

#[derive(Clone)]
pub struct SpoolSettings {
    pub path: PathBuf,
    /// The limit is for all workers together.
    pub max_size: usize,
    pub after: Millis,
    pub max_age: Option<Millis>,
}

impl SpoolSettings {
    /// `values` has at least the path.
    pub fn read(values: &[Value], conf: &mut Conf) -> Result<Self, ConfError> {
        let mut max_size = None;
        let mut after = None;
        let mut max_age = None;
        for value in &values[1..] {
            if let Some(size) = value.parameter("max_size") {
                set_once(&mut max_size, size.size(MB..=1024 * 1024 * MB)?, size)?;
            } else if let Some(time) = value.parameter("after") {
                set_once(&mut after, time.time(0)?, time)?;
            } else if let Some(time) = value.parameter("max_age") {
                set_once(&mut max_age, time.age()?, time)?;
            } else {
                let expected = "\"max_size=size\", \"after=time\" or \"max_age=time\"";
                return Err(value.invalid(expected).into());
            }
        }
        if values[0].text.is_empty()
            || ["max_size", "after", "max_age"].iter().any(|it| values[0].parameter(it).is_some())
        {
            return Err(values[0].invalid("a directory first").into());
        }
        let path = conf.add_directory(values[0].text)?;
        Ok(Self {
            path,
            max_size: max_size.unwrap_or(1024 * MB),
            after: after.unwrap_or(2_000),
            max_age,
        })
    }

    pub fn path_checksum(&self) -> u64 {
        crc32fast::hash(self.path.as_os_str().as_bytes()).into()
    }
}
