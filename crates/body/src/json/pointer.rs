//! A JSON Pointer, as in RFC 6901.

use std::fmt;
use std::rc::Rc;

use ngx_kafka_render::unescape;

/// The default is the empty pointer, which names the whole value.
#[derive(Clone, Default)]
pub struct Pointer(Rc<[Segment]>);

pub(super) struct Segment {
    name: String,
    /// In an array, the name stands for this element.
    pub index: Option<usize>,
}

impl Pointer {
    pub const MAX_SEGMENTS: usize = 32;

    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut names = str::from_utf8(text).ok()?.split('/');
        names.next().filter(|before_first_slash| before_first_slash.is_empty())?;
        let segments: Rc<[_]> = names.map(Segment::parse).collect::<Option<_>>()?;
        (segments.len() <= Self::MAX_SEGMENTS).then_some(Self(segments))
    }

    pub(super) fn segments(&self) -> &[Segment] {
        &self.0
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let escape = |it: &Segment| it.name.replace('~', "~0").replace('/', "~1");
        self.0.iter().try_for_each(|segment| write!(out, "/{}", escape(segment)))
    }
}

impl Segment {
    fn parse(text: &str) -> Option<Self> {
        if !text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1'])) {
            return None;
        }
        let index = text.parse().ok().filter(|index: &usize| index.to_string() == text);
        Some(Self { name: text.replace("~1", "/").replace("~0", "~"), index })
    }

    /// `key` is what stands between the quotes of a member's name.
    #[inline]
    pub fn is_named(&self, key: &[u8]) -> bool {
        // An escape takes at most six bytes for each that it stands for.
        if !(self.name.len()..=6 * self.name.len()).contains(&key.len()) {
            return false;
        }
        let mut rest = self.name.as_bytes();
        let matched = unescape(key, |piece| {
            rest = rest.strip_prefix(piece)?;
            Some(())
        });
        matched.is_some() && rest.is_empty()
    }
}
