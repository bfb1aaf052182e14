//! The terms in which predefined formats are stated.

use crate::{Encoding, FieldType, OtlpPart, Scale};

/// The release of the Elastic Common Schema that the `ecs` formats are checked against.
pub const ECS_VERSION: &str = "9.4.0";

pub const STRING: Encoding = Encoding::of(FieldType::String);
pub const OPTIONAL_STRING: Encoding = STRING.omitting_empty();
pub const STRINGS: Encoding = Encoding::of(FieldType::Strings);
pub const NUMBER: Encoding = Encoding::of(FieldType::Number);
pub const OPTIONAL_NUMBER: Encoding = NUMBER.omitting_empty();
pub const SECONDS_AS_NANOS: Encoding = NUMBER.with_scale(Scale::power_of_ten(9));

pub type JsonFields<V> = &'static [(&'static str, Origin<V>, Encoding)];
pub type OtlpFields<V> = &'static [(OtlpPart, &'static str, Origin<V>, Encoding)];

/// Where a predefined field has its value from.
pub enum Origin<V> {
    /// It is text, with any variables that the format's owner knows by name.
    Text(&'static str),
    /// It is a variable that has no name.
    Own(V),
    /// It is `$hostname`, as a constant.
    Hostname,
}
