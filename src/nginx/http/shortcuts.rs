//! The commonest variables, read from the request without a call into nginx.
//!
//! No directive can redefine them. Each function gives what [`Request::variable`] would, and leaves
//! every unusual case to it. One such case is a variable that has been evaluated before: nginx keeps
//! that value, even if `realip` or Lua has changed the request since.

use std::mem::offset_of;

use ngx::ffi::{ngx_str_t, ngx_table_elt_t};

use super::Request;
use crate::nginx::{VariableIndex, variables};

/// From nginx 1.23 on, a header has here a pointer to the next one of the same name.
const NEXT: usize = offset_of!(ngx_table_elt_t, lowcase_key) + size_of::<usize>();

impl Request {
    #[inline(always)]
    pub fn remote_addr(&self, index: VariableIndex) -> Option<&[u8]> {
        // SAFETY: a request has its connection until it is freed.
        self.text_variable(index, unsafe { (*self.fields().connection).addr_text })
    }

    #[inline(always)]
    pub fn remote_user(&self, index: VariableIndex) -> Option<&[u8]> {
        let is_anonymous = self.fields().headers_in.authorization.is_null();
        if is_anonymous && !self.is_for_nginx(index) { None } else { self.variable(index) }
    }

    #[inline(always)]
    pub fn host(&self, index: VariableIndex) -> Option<&[u8]> {
        self.text_variable(index, self.fields().headers_in.server)
    }

    #[inline(always)]
    pub fn request_line(&self, index: VariableIndex) -> Option<&[u8]> {
        self.text_variable(index, self.fields().request_line)
    }

    #[inline(always)]
    pub fn request_method(&self, index: VariableIndex) -> Option<&[u8]> {
        self.text_variable(index, self.fields().method_name)
    }

    #[inline(always)]
    pub fn request_uri(&self, index: VariableIndex) -> Option<&[u8]> {
        self.text_variable(index, self.fields().unparsed_uri)
    }

    #[inline(always)]
    pub fn server_protocol(&self, index: VariableIndex) -> Option<&[u8]> {
        self.text_variable(index, self.fields().http_protocol)
    }

    #[inline(always)]
    pub fn http_referer(&self, index: VariableIndex) -> Option<&[u8]> {
        self.header_variable(index, self.fields().headers_in.referer)
    }

    #[inline(always)]
    pub fn http_user_agent(&self, index: VariableIndex) -> Option<&[u8]> {
        self.header_variable(index, self.fields().headers_in.user_agent)
    }

    /// `text` is from a field of this request.
    #[inline(always)]
    fn text_variable(&self, index: VariableIndex, text: ngx_str_t) -> Option<&[u8]> {
        if text.len == 0 || text.data.is_null() || self.is_for_nginx(index) {
            return self.variable(index);
        }
        // SAFETY: a request's strings live as long as it does.
        Some(unsafe { std::slice::from_raw_parts(text.data, text.len) })
    }

    /// `header` is from a field of this request.
    #[inline(always)]
    fn header_variable(
        &self,
        index: VariableIndex,
        header: *const ngx_table_elt_t,
    ) -> Option<&[u8]> {
        // SAFETY: it is null, or leads to a header in the request's pool.
        match unsafe { header.as_ref() } {
            None if !self.is_for_nginx(index) => None,
            Some(header) if is_only_one(header) => self.text_variable(index, header.value),
            _ => self.variable(index),
        }
    }

    /// A subrequest's values are its parent's too, so nginx must get to keep them.
    #[inline(always)]
    fn is_for_nginx(&self, index: VariableIndex) -> bool {
        // SAFETY: the index is of this request's configuration, and a request has a value for each.
        let is_evaluated =
            unsafe { variables::is_evaluated(self.fields().variables.add(index.0 as usize)) };
        is_evaluated || !self.is_main()
    }
}

/// Newer versions of nginx pass over a header that a module has removed, and join repeated ones.
#[inline(always)]
fn is_only_one(header: &ngx_table_elt_t) -> bool {
    // SAFETY: the word is read only if it lies inside the header.
    let next = || unsafe { std::ptr::from_ref(header).byte_add(NEXT).cast::<usize>().read() };
    header.hash != 0 && (size_of::<ngx_table_elt_t>() == NEXT || next() == 0)
}
