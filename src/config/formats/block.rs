//! The block of a `kafka_json` or a `kafka_otlp`.

use ngx_kafka_render::{Encoding, FieldType, OtlpPart, Scale, Syntax, Template};

use crate::config::Scope;
use crate::config::values::{Value, arguments, quote, set_once, usage};
use crate::nginx::{Conf, ConfError, Place};

const TYPES: &[(&str, FieldType)] = &[
    ("string", FieldType::String),
    ("strings", FieldType::Strings),
    ("number", FieldType::Number),
    ("numbers", FieldType::Numbers),
    ("last_number", FieldType::LastNumber),
    ("boolean", FieldType::Boolean),
    ("json", FieldType::Json),
    ("base64", FieldType::Base64),
    ("no_query", FieldType::NoQuery),
];
const NUMERIC: [FieldType; 3] = [FieldType::Number, FieldType::Numbers, FieldType::LastNumber];
const PARTS: &[(&str, OtlpPart)] = &[
    ("resource", OtlpPart::Resource),
    ("attribute", OtlpPart::Attribute),
    ("body", OtlpPart::Body),
];
const VALUE_SYNTAX: &str = "value [type] [max=size] [scale=n] [omit_empty]";
const PARAMETERS: &str = "[extends=format] [without=a,b]";

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Json,
    Otlp,
}

/// A block as it was written. The format that it extends may be defined further on.
pub struct Block<V> {
    pub language: Language,
    pub base: Option<String>,
    pub without: Vec<String>,
    pub fields: Vec<Field<V>>,
    pub place: Place,
}

#[derive(Clone)]
pub struct Field<V> {
    /// Every field of JSON counts as an attribute.
    pub part: OtlpPart,
    pub name: Vec<u8>,
    pub value: Template<V>,
    pub encoding: Encoding,
    pub place: Place,
}

impl Language {
    pub fn directive(self) -> &'static str {
        match self {
            Self::Json => "kafka_json",
            Self::Otlp => "kafka_otlp",
        }
    }
}

impl<V: Copy> Block<V> {
    /// Reads the directive, and returns the block with the name that `new_name` has approved.
    pub fn read(
        language: Language,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
        new_name: impl FnOnce(Value) -> Result<String, String>,
    ) -> Result<(String, Self), ConfError> {
        let words = conf.words();
        let values = arguments(language.directive(), &words);
        let [name, parameters @ ..] = &values[..] else {
            return Err(usage(language.directive(), &format!("name {PARAMETERS} {{ ... }}")).into());
        };
        let name = new_name(*name)?;
        let mut base = None;
        let mut without = None;
        for parameter in parameters {
            if let Some(format) = parameter.parameter("extends") {
                set_once(&mut base, format.name()?, format)?;
            } else if let Some(names) = parameter.parameter("without") {
                set_once(&mut without, names.names(255)?, names)?;
            } else {
                return Err(parameter.invalid(PARAMETERS).into());
            }
        }
        if without.is_some() && base.is_none() {
            return Err(String::from("\"without=\" needs \"extends=\"").into());
        }

        let place = conf.place();
        let mut fields = Vec::new();
        conf.parse_block(|conf| {
            fields.push(Field::read(language, conf, scope)?);
            Ok(())
        })?;
        Ok((name, Self { language, base, without: without.unwrap_or_default(), fields, place }))
    }

    /// Returns its own fields among those that it inherits. One of the same name is replaced.
    pub fn extend(&self, mut inherited: Vec<Field<V>>) -> Result<Vec<Field<V>>, ConfError> {
        // A misspelt name would let through the field that was to be left out.
        if let Some(name) =
            self.without.iter().find(|it| !inherited.iter().any(|field| field.is_in(it)))
        {
            let base = self.base.as_deref().unwrap_or_default();
            let text = format!("\"without=\" names {name:?}, which is no field of {base:?}");
            return Err(ConfError::At(self.place.clone(), text));
        }
        inherited.retain(|field| !self.without.iter().any(|name| field.is_in(name)));

        let mut fields = inherited;
        for (index, field) in self.fields.iter().enumerate() {
            let is_same = |other: &Field<V>| other.part == field.part && other.name == field.name;
            // A repeated one is added again, for the compiler to refuse.
            let is_repeated = self.fields[..index].iter().any(is_same);
            match fields.iter().position(is_same) {
                Some(position) if !is_repeated => fields[position] = field.clone(),
                _ => fields.push(field.clone()),
            }
        }
        Ok(fields)
    }
}

impl<V: Copy> Field<V> {
    fn read(
        language: Language,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<Self, String> {
        let words = conf.words();
        let part = match language {
            Language::Json => OtlpPart::Attribute,
            Language::Otlp => Value { of: "kafka_otlp", text: &words[0] }.keyword(PARTS)?,
        };
        let (name, words, before_value) = match (language, part, &words[..]) {
            // As in `map`, a backslash takes the meaning from the one special word.
            (Language::Json, _, [name, ..]) if name == b"\\include" => {
                (&name[1..], &words[..], "field")
            }
            (Language::Json, ..) => (&words[0][..], &words[..], "field"),
            (_, OtlpPart::Body, _) => (&b"body"[..], &words[..], "body"),
            (_, _, [_, key, ..]) => (&key[..], &words[1..], "resource|attribute key"),
            _ => (&words[0][..], &words[..], "resource|attribute key"),
        };
        let label = name.escape_ascii().to_string();
        let values = arguments(&label, words);
        let Some((value, options)) = values.split_first() else {
            let name = quote(name);
            return Err(format!(
                "field {name} has no value, expected \"{before_value} {VALUE_SYNTAX}\""
            ));
        };
        Ok(Self {
            part,
            name: name.to_vec(),
            encoding: read_encoding(options)?,
            value: scope.template(conf, &[value.text], Syntax::Script)?,
            place: conf.place(),
        })
    }

    /// Whether it has this name, or lies in an object that has.
    fn is_in(&self, name: &str) -> bool {
        matches!(self.name.strip_prefix(name.as_bytes()), Some([] | [b'.', ..]))
    }
}

fn read_encoding(options: &[Value]) -> Result<Encoding, String> {
    let mut field_type = None;
    let mut max = None;
    let mut scale = None;
    let mut omits_empty = false;
    for option in options {
        if let Some(size) = option.parameter("max") {
            set_once(&mut max, size.size(1..=1 << 30)?, size)?;
        } else if let Some(factor) = option.parameter("scale") {
            let expected = || factor.invalid("a number from 1e-18 to 1e18, such as 1000 or 0.001");
            set_once(&mut scale, Scale::parse(factor.text).ok_or_else(expected)?, factor)?;
        } else if option.is("omit_empty") {
            omits_empty = true;
        } else if field_type.is_none() {
            field_type = Some(option.keyword(TYPES)?);
        } else {
            return Err(
                option.invalid("only \"max=size\", \"scale=n\" or \"omit_empty\" after the type")
            );
        }
    }
    let field_type = field_type.unwrap_or(FieldType::String);
    if scale.is_some() && !NUMERIC.contains(&field_type) {
        return Err("\"scale=\" needs the type \"number\", \"numbers\" or \"last_number\"".into());
    }
    let encoding = Encoding::of(field_type);
    let encoding = max.map_or(encoding, |max| encoding.with_max(max));
    let encoding = scale.map_or(encoding, |scale| encoding.with_scale(scale));
    Ok(if omits_empty { encoding.omitting_empty() } else { encoding })
}
