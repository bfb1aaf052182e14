//! The `traceparent` header of W3C Trace Context.

/// Its parts are in lower-case hex.
#[derive(Clone, Copy)]
pub struct TraceParent<'a> {
    pub trace_id: &'a [u8],
    /// This is the caller's span.
    pub span_id: &'a [u8],
    pub flags: &'a [u8],
}

impl<'a> TraceParent<'a> {
    /// Returns `None` for a header that the standard says to ignore.
    pub fn parse(header: &'a [u8]) -> Option<Self> {
        let mut parts = header.trim_ascii().splitn(5, |&byte| byte == b'-');
        let mut next = |len| parts.next().filter(|part| part.len() == len && is_hex(part));
        let version = next(2).filter(|version| version != b"ff")?;
        let trace_id = next(32).filter(|id| !is_zero(id))?;
        let span_id = next(16).filter(|id| !is_zero(id))?;
        let flags = next(2)?;
        // Only a later version may have more parts.
        let is_whole = version != b"00" || parts.next().is_none();
        is_whole.then_some(Self { trace_id, span_id, flags })
    }
}

fn is_hex(text: &[u8]) -> bool {
    text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_zero(id: &[u8]) -> bool {
    id.iter().all(|&digit| digit == b'0')
}
