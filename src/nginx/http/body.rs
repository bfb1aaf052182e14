//! A request's body, wherever nginx has put it.

use std::borrow::Cow;
use std::io::{self, Read};

use ngx::ffi::{self, ngx_buf_t, ngx_chain_t};
use ngx::http::{HttpModuleLocationConf, NgxHttpCoreModule};

use super::Request;

pub struct BodyReader<'a> {
    link: Option<&'a ngx_chain_t>,
    /// The next byte lies this far behind the start of that link's buffer.
    offset: usize,
    position: usize,
}

impl Request {
    /// Returns `client_max_body_size`.
    pub fn max_body_size(&self) -> usize {
        let limit = NgxHttpCoreModule::location_conf(self.fields())
            .map_or(0, |core| core.client_max_body_size);
        if limit > 0 { limit as usize } else { usize::MAX }
    }

    /// The body must have been read.
    pub fn body_len(&self) -> usize {
        self.body_buffers().map(len_of).sum()
    }

    /// Returns `None` as [`Self::body_from`] does, or if its file cannot be read.
    pub fn body(&self) -> Option<Cow<'_, [u8]>> {
        let mut reader = self.body_from(0)?;
        let len = self.body_len();
        if let Some(whole) = self.body_buffers().filter_map(in_memory).find(|it| it.len() == len) {
            return Some(whole.into());
        }
        let mut body = vec![0; len];
        reader.read_exact(&mut body).ok().map(|()| body.into())
    }

    /// Returns `None` if another module has passed the body on without keeping it, or has stopped
    /// reading it.
    pub fn body_from(&self, position: usize) -> Option<BodyReader<'_>> {
        let request = self.fields();
        // SAFETY: the body, if there is one, lives as long as the request.
        let body = unsafe { request.request_body.as_ref() };
        let is_short = (self.body_len() as i64) < request.headers_in.content_length_n
            || (request.headers_in.chunked() != 0 && body.is_none_or(|it| it.last_saved() == 0));
        // SAFETY: and so does its chain.
        let link = body.and_then(|body| unsafe { body.bufs.as_ref() });
        let reader = BodyReader { link, offset: position, position };
        (request.main != self.0 || !is_short).then_some(reader)
    }

    fn body_buffers(&self) -> impl Iterator<Item = &ngx_buf_t> {
        // SAFETY: the body, if there is one, and its chain live as long as the request.
        unsafe {
            buffers(
                self.fields().request_body.as_ref().map_or(std::ptr::null_mut(), |body| body.bufs),
            )
        }
    }
}

impl BodyReader<'_> {
    /// Returns the place of the next byte in the body.
    pub fn position(&self) -> usize {
        self.position
    }
}

impl Read for BodyReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let buffer = loop {
            let Some(link) = self.link else { return Ok(0) };
            // SAFETY: a body's links and buffers live as long as its request.
            let (buffer, next) = unsafe { (link.buf.as_ref(), link.next.as_ref()) };
            match buffer {
                Some(buffer) if self.offset < len_of(buffer) => break buffer,
                _ => self.offset -= buffer.map_or(0, len_of),
            }
            self.link = next;
        };
        let len = out.len().min(len_of(buffer) - self.offset);
        if let Some(bytes) = in_memory(buffer) {
            out[..len].copy_from_slice(&bytes[self.offset..][..len]);
        } else {
            let from = buffer.file_pos + self.offset as ffi::off_t;
            // SAFETY: a buffer that is not in memory has its file, and there is room for `len`.
            // nginx has just written it, so the read does not wait for the disk.
            let read = unsafe { ffi::ngx_read_file(buffer.file, out.as_mut_ptr(), len, from) };
            if read != len as isize {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        self.offset += len;
        self.position += len;
        Ok(len)
    }
}

fn len_of(buffer: &ngx_buf_t) -> usize {
    in_memory(buffer).map_or((buffer.file_last - buffer.file_pos) as usize, <[u8]>::len)
}

/// # Safety
///
/// The chain is null, or it and its buffers live for `'a`.
pub(super) unsafe fn buffers<'a>(chain: *const ngx_chain_t) -> impl Iterator<Item = &'a ngx_buf_t> {
    // SAFETY: by the caller's promise.
    unsafe {
        std::iter::successors(chain.as_ref(), |link| link.next.as_ref())
            .filter_map(|link| link.buf.as_ref())
    }
}

/// Returns `None` for bytes that are only in a file.
pub(super) fn in_memory(buffer: &ngx_buf_t) -> Option<&[u8]> {
    if buffer.temporary() | buffer.memory() | buffer.mmap() == 0 || buffer.pos.is_null() {
        return (buffer.in_file() == 0).then_some(&[]);
    }
    // SAFETY: a buffer in memory holds the bytes from `pos` to `last`.
    Some(unsafe {
        std::slice::from_raw_parts(buffer.pos, buffer.last.offset_from_unsigned(buffer.pos))
    })
}
