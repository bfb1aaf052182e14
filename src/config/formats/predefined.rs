//! The formats that a subsystem has without being told.

use ngx_kafka_render::predefined::{JsonFields, Origin, OtlpFields};
use ngx_kafka_render::{OtlpPart, Syntax, Template};

use super::block::{Field, Language};
use crate::config::Scope;
use crate::nginx::{Conf, ConfError, Place};

/// A predefined format is compiled only when used: every variable that is referred to costs each
/// request a slot.
pub enum Predefined<V: 'static> {
    Line(&'static str),
    Json(JsonFields<V>),
    Otlp(OtlpFields<V>),
}

impl<V: Copy> Predefined<V> {
    /// Returns `None` for a line.
    pub(super) fn language(&self) -> Option<Language> {
        match self {
            Self::Line(_) => None,
            Self::Json(_) => Some(Language::Json),
            Self::Otlp(_) => Some(Language::Otlp),
        }
    }

    /// `place` is where the format is asked for. A line has no fields.
    pub(super) fn fields(
        &self,
        place: &Place,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<Vec<Field<V>>, ConfError> {
        let mut field = |part, name: &str, origin: &Origin<V>, encoding| {
            let value = match origin {
                Origin::Text(text) => scope
                    .template(conf, &[text.as_bytes()], Syntax::LogFormat)
                    .map_err(|text| ConfError::At(place.clone(), text))?,
                Origin::Own(variable) => Template::of_variable(*variable),
                Origin::Hostname => Template::of_text(&conf.hostname()),
            };
            Ok(Field { part, name: name.into(), value, encoding, place: place.clone() })
        };
        match self {
            Self::Line(_) => Ok(Vec::new()),
            Self::Json(fields) => {
                fields.iter().map(|it| field(OtlpPart::Attribute, it.0, &it.1, it.2)).collect()
            }
            Self::Otlp(fields) => fields.iter().map(|it| field(it.0, it.1, &it.2, it.3)).collect(),
        }
    }
}
