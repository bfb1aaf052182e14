//! `$kafka_body`: the value that `kafka_pass` is making a record of.

use std::cell::Cell;
use std::ffi::c_int;

use ngx::ffi::{ngx_http_variable_t, ngx_variable_value_t};
use ngx::http::{HttpModuleMainConf, NgxHttpCoreModule};

use super::Request;

thread_local! {
    static CURRENT: Cell<Option<*const [u8]>> = const { Cell::new(None) };
    static WAS_READ_BY_NGINX: Cell<bool> = const { Cell::new(false) };
}

/// nginx keeps a variable's value for the whole request. One that is made from `$kafka_body`, as by
/// a `map`, has to be forgotten after each record. And a `map` that matches replaces `$1`.
pub struct EachValue<'a> {
    request: &'a Request,
    /// The variables that had no value before the first record, if any can depend on its value.
    unknown: Vec<usize>,
    /// The last match before the first record, if there are several: its text and its bounds.
    #[cfg_attr(not(ngx_feature = "pcre"), expect(dead_code))]
    last_match: Option<(*mut u8, Vec<c_int>)>,
}

impl Request {
    /// Whether any directive but ours uses `$kafka_body`. The same for a whole configuration.
    pub fn may_nginx_read_value(&self) -> bool {
        self.all_variables().iter().any(|it| it.name.as_bytes() == b"kafka_body")
    }

    #[inline]
    pub fn for_each_value(&self, count: usize, may_nginx_read: bool) -> EachValue<'_> {
        let all = if may_nginx_read { self.all_variables() } else { &[] };
        let is_unknown = |&index: &usize| {
            // SAFETY: a request has a value for each of them.
            let value = unsafe { &*self.value(index) };
            // Evaluated again, the id would be another.
            value.valid() | value.not_found() == 0 && all[index].name.as_bytes() != b"request_id"
        };
        let unknown = (0..all.len()).filter(is_unknown).collect();
        WAS_READ_BY_NGINX.set(false);
        EachValue {
            request: self,
            unknown,
            last_match: (count > 1).then(|| self.last_match()).flatten(),
        }
    }

    /// Set only while a record is being rendered.
    #[inline]
    pub fn current_value(&self) -> Option<&[u8]> {
        // SAFETY: set only during `EachValue::with`, and what renders a record keeps no borrow.
        CURRENT.get().map(|value| unsafe { &*value })
    }

    /// The same, for the variable's own handler.
    pub fn current_value_for_nginx(&self) -> Option<&[u8]> {
        WAS_READ_BY_NGINX.set(true);
        self.current_value()
    }

    fn all_variables(&self) -> &[ngx_http_variable_t] {
        // SAFETY: the array holds the configuration's variables, and lives as long.
        NgxHttpCoreModule::main_conf(self.fields())
            .map_or(&[], |core| unsafe { core.variables.as_slice() })
    }

    fn value(&self, index: usize) -> *mut ngx_variable_value_t {
        self.fields().variables.wrapping_add(index)
    }

    #[cfg(ngx_feature = "pcre")]
    fn last_match(&self) -> Option<(*mut u8, Vec<c_int>)> {
        let request = self.fields();
        // SAFETY: `captures` has `ncaptures` numbers.
        let bounds = || unsafe { std::slice::from_raw_parts(request.captures, request.ncaptures) };
        (request.ncaptures > 0 && !request.captures.is_null())
            .then(|| (request.captures_data, bounds().into()))
    }

    #[cfg(not(ngx_feature = "pcre"))]
    fn last_match(&self) -> Option<(*mut u8, Vec<c_int>)> {
        None
    }
}

impl EachValue<'_> {
    #[inline]
    pub fn with<T>(&mut self, value: &[u8], render: impl FnOnce() -> T) -> T {
        struct Unset;
        impl Drop for Unset {
            fn drop(&mut self) {
                CURRENT.set(None);
            }
        }

        let _unset = Unset;
        CURRENT.set(Some(value));
        let result = render();
        if WAS_READ_BY_NGINX.take() {
            for value in self.unknown.iter().map(|&index| self.request.value(index)) {
                // SAFETY: as in `for_each_value`. This is how nginx itself forgets a value.
                unsafe {
                    (*value).set_valid(0);
                    (*value).set_not_found(0);
                }
            }
        }
        #[cfg(ngx_feature = "pcre")]
        if let Some((text, bounds)) = &self.last_match {
            // SAFETY: nginx gives `captures` room for any expression's, and the text is the
            // request's.
            unsafe {
                let request = self.request.0;
                if !(*request).captures.is_null() {
                    (*request).captures.copy_from_nonoverlapping(bounds.as_ptr(), bounds.len());
                    ((*request).captures_data, (*request).ncaptures) = (*text, bounds.len());
                }
            }
        }
        result
    }
}
