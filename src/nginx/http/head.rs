//! A request's line and headers as the client sent them, and the headers of its response.

use ngx::ffi::{self, ngx_list_t};

use super::Request;
use super::request::each_header;
use crate::nginx::ClientConnection;

/// nginx keeps the values of these in fields of their own, where the list may lack them.
const KEPT_APART: [&[u8]; 4] = [b"content-type", b"content-length", b"location", b"last-modified"];

pub struct ResponseHeaders<'a> {
    request: &'a Request,
    /// They are the values of [`KEPT_APART`], and empty where there is none.
    apart: [&'a [u8]; 4],
}

impl Request {
    #[inline]
    pub fn line(&self) -> &[u8] {
        self.fields().request_line.as_bytes()
    }

    /// Returns `$request_method`.
    #[inline]
    pub fn method_name(&self) -> &[u8] {
        // SAFETY: the main request outlives its subrequests.
        unsafe { (*self.fields().main).method_name.as_bytes() }
    }

    /// Returns `$request_uri`.
    #[inline]
    pub fn target(&self) -> &[u8] {
        self.fields().unparsed_uri.as_bytes()
    }

    /// Returns `$server_protocol`.
    #[inline]
    pub fn protocol(&self) -> &[u8] {
        self.fields().http_protocol.as_bytes()
    }

    #[inline]
    pub fn client_connection(&self) -> ClientConnection<'_> {
        // SAFETY: a request has its connection until it is freed.
        unsafe { ClientConnection::from_raw(self.fields().connection) }
    }

    /// Returns the name and the value of each of the request's headers.
    pub fn all_headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        // SAFETY: it is one of this request's lists.
        unsafe { names_and_values(&self.fields().headers_in.headers) }
    }

    pub fn response_headers(&self) -> ResponseHeaders<'_> {
        let out = &self.fields().headers_out;
        // SAFETY: each pointer is null, or leads to a header in the request's pool.
        let [length, location, modified] = [out.content_length, out.location, out.last_modified]
            .map(|header| unsafe { header.as_ref() }.map(|header| header.value.as_bytes()));
        let length = length.or_else(|| self.decimal(out.content_length_n.try_into().ok()?));
        let modified = modified.or_else(|| self.http_time(out.last_modified_time));
        let apart = [Some(out.content_type.as_bytes()), length, location, modified];
        ResponseHeaders { request: self, apart: apart.map(Option::unwrap_or_default) }
    }

    fn decimal(&self, number: u64) -> Option<&[u8]> {
        use std::io::Write;

        let text = self.allocate(number.checked_ilog10().unwrap_or(0) as usize + 1)?;
        write!(&mut text[..], "{number}").ok()?;
        Some(text)
    }

    fn http_time(&self, time: ffi::time_t) -> Option<&[u8]> {
        if time < 0 {
            return None;
        }
        let text = self.allocate("Mon, 28 Sep 1970 06:00:00 GMT".len())?;
        // SAFETY: the call writes just so many bytes.
        unsafe { ffi::ngx_http_time(text.as_mut_ptr(), time) };
        Some(text)
    }
}

impl<'a> ResponseHeaders<'a> {
    /// Those that nginx adds only as it writes the response, such as `Date`, are not among them.
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let apart = KEPT_APART.into_iter().zip(self.apart).filter(|(_, value)| !value.is_empty());
        // SAFETY: it is one of this request's lists.
        let listed = unsafe { names_and_values(&self.request.fields().headers_out.headers) };
        let given = apart.clone();
        let is_given = move |name: &[u8]| given.clone().any(|it| it.0.eq_ignore_ascii_case(name));
        apart.chain(listed.filter(move |(name, _)| !is_given(name)))
    }
}

/// # Safety
///
/// `list` is one of a live request's lists of headers.
unsafe fn names_and_values(list: &ngx_list_t) -> impl Iterator<Item = (&[u8], &[u8])> {
    // SAFETY: by the caller's promise.
    let all = unsafe { each_header(list).map(|header| &*header) };
    all.filter(|header| header.hash != 0).map(|it| (it.key.as_bytes(), it.value.as_bytes()))
}
