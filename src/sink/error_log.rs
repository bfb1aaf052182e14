//! `kafka_error_log topic [level] [format=name] [field=name:value]... [key=value] [cluster=name]`

use ngx_kafka_client::check_topic_name;
use ngx_kafka_error_log::{FORMATS, Format, Style};
use ngx_kafka_render::{Resolved, Syntax, Template};

use crate::config::values::{Value, arguments, quote, set_once, usage};
use crate::config::{Clusters, Constants};
use crate::nginx::{Conf, ConfError, LogChain, Place, log};

const DIRECTIVE: &str = "kafka_error_log";
const PARAMETERS: &str = "[level] [format=name] [field=name:value]... [key=value] [cluster=name]";
const MAX_FIELDS: usize = 64;
/// `debug` is left out, since sending a line writes more of those.
const LEVELS: &[(&str, u32)] = &[
    ("info", log::INFO),
    ("notice", log::NOTICE),
    ("warn", log::WARNING),
    ("error", log::ERROR),
    ("crit", log::CRITICAL),
    ("alert", log::ALERT),
    ("emerg", log::EMERG),
];

/// What an `http` or `stream` block knows of the error log.
#[derive(Default)]
pub struct ErrorLogs {
    /// The block's levels write to these, whichever block has the directive.
    pub chains: Vec<LogChain>,
    /// The directive's words wait until every constant and cluster is known.
    written: Option<(Vec<Vec<u8>>, Place)>,
    pub sink: Option<ErrorLogSink>,
}

#[derive(Clone)]
pub struct ErrorLogSink {
    pub topic: Vec<u8>,
    pub level: u32,
    pub format: Format,
    pub key: Option<Vec<u8>>,
    /// Its position among the block's clusters.
    pub cluster: usize,
}

impl ErrorLogs {
    pub fn read(&mut self, conf: &mut Conf) -> Result<(), ConfError> {
        static MARKER: u8 = 0;
        if !conf.mark_once(&MARKER)? {
            return Err(format!(
                "duplicate \"{DIRECTIVE}\": one, in \"http\" or \"stream\", covers all of nginx"
            )
            .into());
        }
        self.written = Some((conf.words(), conf.place()));
        Ok(())
    }

    pub fn finish(
        &mut self,
        conf: &Conf,
        constants: &Constants,
        clusters: &Clusters,
    ) -> Result<(), ConfError> {
        if let Some((words, place)) = self.written.take() {
            let hostname = conf.hostname();
            let expand = |value: Value| expand(value, constants, &hostname);
            let sink =
                ErrorLogSink::parse(&arguments(DIRECTIVE, &words), expand, &hostname, clusters);
            self.sink = Some(sink.map_err(|text| ConfError::At(place, text))?);
        }
        Ok(())
    }
}

impl ErrorLogSink {
    fn parse(
        values: &[Value],
        expand: impl Fn(Value) -> Result<Vec<u8>, String>,
        hostname: &[u8],
        clusters: &Clusters,
    ) -> Result<Self, String> {
        let (topic, parameters) =
            values.split_first().ok_or_else(|| usage(DIRECTIVE, &format!("topic {PARAMETERS}")))?;
        let topic = expand(*topic)?;
        check_topic_name(&topic)
            .map_err(|rule| format!("invalid topic {}: {rule}", quote(&topic)))?;
        let mut level = None;
        let mut style = None;
        let mut key = None;
        let mut cluster = None;
        let mut fields = Vec::new();
        for &value in parameters {
            if let Some(name) = value.parameter("format") {
                set_once(&mut style, name.keyword(FORMATS)?, name)?;
            } else if let Some(text) = value.parameter("key") {
                set_once(&mut key, expand(text)?, text)?;
            } else if let Some(name) = value.parameter("cluster") {
                set_once(&mut cluster, name.name()?, name)?;
            } else if let Some(field) = value.parameter("field") {
                if fields.len() == MAX_FIELDS {
                    return Err(field.invalid(&format!("at most {MAX_FIELDS} fields")));
                }
                let (name, text) = field.name_and_value()?;
                fields.push((name, expand(text)?));
            } else if level.is_none() && !value.text.contains(&b'=') {
                level = Some(value.keyword(LEVELS)?);
            } else {
                return Err(value.invalid(PARAMETERS));
            }
        }
        Ok(Self {
            topic,
            level: level.unwrap_or(log::ERROR),
            format: Format::new(style.unwrap_or(Style::Json), fields, hostname)?,
            key: key.filter(|key| !key.is_empty()),
            cluster: clusters.find(cluster.as_deref())?,
        })
    }
}

/// A line comes without a request, so only variables that never change can be used.
fn expand(value: Value, constants: &Constants, hostname: &[u8]) -> Result<Vec<u8>, String> {
    let resolve = |name: &[u8]| {
        let hostname = name.eq_ignore_ascii_case(b"hostname").then_some(hostname);
        let text = constants.get(name).or(hostname);
        let expected = || value.invalid("no variables but $hostname and those of \"kafka_env\"");
        text.map(|text| Resolved::<()>::Constant(text.into())).ok_or_else(expected)
    };
    let template = Template::parse_with_constants(&[value.text], Syntax::Script, resolve)?;
    Ok(template.with_variables_as(b""))
}
