//! `kafka_headers $name request|response [keep=a,b | drop=a,b]`

use ngx_kafka_render::redact::HeaderFilter;

use crate::config::values::{arguments, usage};
use crate::nginx::{Caching, Conf, ConfError};
use crate::sink::NameList;

pub fn read(conf: &mut Conf) -> Result<(), ConfError> {
    let words = conf.words();
    let values = arguments("kafka_headers", &words);
    let [name, side, parameters @ ..] = &values[..] else {
        return Err(usage("kafka_headers", "$name request|response [keep=a,b | drop=a,b]").into());
    };
    let name = name.variable_name()?;
    let is_response = side.keyword(&[("request", false), ("response", true)])?;
    let filter = match NameList::read(parameters, "\"keep=a,b\" or \"drop=a,b\"")? {
        Some(NameList::Keep(names)) => HeaderFilter::keeping(&names),
        Some(NameList::Drop(names)) => HeaderFilter::dropping(&names),
        None => HeaderFilter::dropping(&[]),
    };
    if is_response {
        // A use before the response has begun must not decide what later uses see.
        conf.define_http_computed(&name, Caching::Never, move |request| {
            filter.apply(request.response_headers().iter(), |len| request.allocate(len))
        })
    } else {
        conf.define_http_computed(&name, Caching::ForTheRequest, move |request| {
            filter.apply(request.all_headers(), |len| request.allocate(len))
        })
    }
}
