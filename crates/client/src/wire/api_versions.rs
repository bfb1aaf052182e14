//! ApiVersions: the first request on every connection.

use super::{Api, Array, Buffer, Decode, ErrorCode, Malformed, Reader, Writer};

pub fn request(version: i16, client_id: &str) -> Buffer {
    let mut writer = Writer::new(Buffer::default(), Api::ApiVersions, version, client_id);
    if version >= 3 {
        writer.string(b"ngx-kafka").string(env!("CARGO_PKG_VERSION").as_bytes()).no_tags();
    }
    writer.bytes
}

pub struct Response<'a> {
    pub error: ErrorCode,
    pub apis: Array<'a, Supported>,
}

#[derive(Clone, Copy)]
pub struct Supported {
    pub key: i16,
    pub min: i16,
    pub max: i16,
}

impl Response<'_> {
    /// The highest version that both sides speak.
    pub fn shared(&self, api: Api) -> Option<i16> {
        self.apis.clone().find(|supported| supported.key == api as i16)?.shared(api)
    }
}

impl Supported {
    pub fn shared(&self, api: Api) -> Option<i16> {
        let version = self.max.min(*api.versions().end());
        (self.key == api as i16 && version >= self.min.max(*api.versions().start()))
            .then_some(version)
    }
}

impl<'a> Decode<'a> for Response<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let error = reader.get()?;
        if error != ErrorCode::UNSUPPORTED_VERSION {
            return Ok(Self { error, apis: reader.get()? });
        }
        // This body should be version 0, whatever was asked for. Not every broker's is.
        Ok(Self { error, apis: reader.as_version_zero().get().unwrap_or_default() })
    }
}

impl Decode<'_> for Supported {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let supported = Self { key: reader.get()?, min: reader.get()?, max: reader.get()? };
        reader.skip_tags()?;
        Ok(supported)
    }
}
