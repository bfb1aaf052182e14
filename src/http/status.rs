//! `kafka_status [json|prometheus]` and `kafka_status ready [cluster=name]`

use super::Content;
use super::ready::Probes;
use crate::config::values::{arguments, usage};
use crate::config::with_clusters;
use crate::nginx::Conf;
use crate::nginx::http::{Method, Request, Response, Verdict};
use crate::status::{self, Style};

/// `ready` has no style.
const KINDS: &[(&str, Option<Style>)] =
    &[("ready", None), ("json", Some(Style::Json)), ("prometheus", Some(Style::Prometheus))];

pub fn read(conf: &Conf, probes: &mut Probes) -> Result<Content, String> {
    let words = conf.words();
    let values = arguments("kafka_status", &words);
    let Some((kind, rest)) = values.split_first() else { return Ok(Content::Status(Style::Json)) };
    let cluster = match (kind.keyword(KINDS)?, rest) {
        (Some(style), []) => return Ok(Content::Status(style)),
        (None, []) => None,
        (None, [value]) => Some(
            value.parameter("cluster").ok_or_else(|| value.invalid("\"cluster=name\""))?.name()?,
        ),
        _ => return Err(usage("kafka_status", "[json|prometheus] | ready [cluster=name]")),
    };
    Ok(Content::Ready(probes.add(cluster, conf.place())))
}

/// Lets in only requests that read, and discards their bodies.
pub fn admit(request: &Request) -> Result<(), Verdict> {
    if !matches!(request.method(), Method::Get | Method::Head) {
        request.add_header("Allow", "GET, HEAD");
        return Err(Verdict::page(405));
    }
    request.discard_body()
}

pub fn serve(request: &Request, style: Style) -> Verdict {
    if let Err(verdict) = admit(request) {
        return verdict;
    }
    let (content_type, body) = with_clusters(|clusters| status::render(style, clusters));
    request.respond(Response { status: 200, content_type, body: body.as_bytes() })
}
