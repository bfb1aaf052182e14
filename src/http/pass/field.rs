//! `kafka_field $name /pointer`

use super::settings::read_pointer;
use crate::config::values::{arguments, usage};
use crate::nginx::{Caching, Conf, ConfError};

pub fn read(conf: &mut Conf) -> Result<(), ConfError> {
    let words = conf.words();
    let [name, pointer] = arguments("kafka_field", &words)[..] else {
        return Err(usage("kafka_field", "$name /pointer").into());
    };
    let name = name.variable_name()?;
    let pointer = read_pointer(pointer)?;
    // Once this is in use, `kafka_pass` looks for variables that are made from a record.
    conf.http_variable(b"kafka_body").ok_or(ConfError::Logged)?;
    conf.define_http_computed(&name, Caching::Never, move |request| {
        request.with_current_value(|record| {
            let text = ngx_kafka_body::find(record?, &pointer)?;
            let copy = request.allocate(text.len())?;
            copy.copy_from_slice(&text);
            Some(&*copy)
        })
    })
}
