//! The places where a request keeps the values of its variables.

use ngx::ffi::{self, ngx_http_variable_t, ngx_variable_value_t};
use ngx::http::{HttpModuleMainConf, NgxHttpCoreModule};

use crate::nginx::http::Request;
use crate::nginx::{VariableIndex, variables};

/// One variable of one request. Its index is always one that the configuration has.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    request: &'a Request,
    index: usize,
    definition: *mut ngx_http_variable_t,
}

impl Request {
    pub(super) fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..).map_while(|index| self.slot(index))
    }

    pub(super) fn slot(&self, index: usize) -> Option<Slot<'_>> {
        let all = &NgxHttpCoreModule::main_conf(self.fields())?.variables;
        let definition = all.elts.cast::<ngx_http_variable_t>().wrapping_add(index);
        (index < all.nelts).then_some(Slot { request: self, index, definition })
    }
}

impl<'a> Slot<'a> {
    pub fn index(self) -> usize {
        self.index
    }

    pub fn name(self) -> &'a [u8] {
        // SAFETY: the definition and its name live as long as the configuration.
        unsafe { (*self.definition).name.as_bytes() }
    }

    /// Whether it is nginx's own `$arg_name`, whose handler is given the variable's name.
    pub fn is_argument(&self) -> bool {
        // SAFETY: as in `name`.
        let has_name_as_data =
            unsafe { (*self.definition).data == (&raw const (*self.definition).name).addr() };
        has_name_as_data && self.name().starts_with(b"arg_")
    }

    /// Whether it has been evaluated, even if that gave no value.
    pub fn is_known(self) -> bool {
        // SAFETY: a request has a value for each variable.
        unsafe { variables::is_evaluated(self.raw()) }
    }

    /// Whether it has been evaluated with the result that a named group has before it matches.
    pub fn may_be_unset_group(self) -> bool {
        // SAFETY: as in `name` and in `is_known`.
        unsafe {
            (*self.raw()).not_found() != 0
                && (*self.definition).flags & ffi::NGX_HTTP_VAR_CHANGEABLE as usize != 0
        }
    }

    /// Returns the value that it has now, without evaluating it.
    pub fn value(self) -> Option<&'a [u8]> {
        // SAFETY: nginx has filled a value that is known, and its text is in the request's pool.
        self.is_known().then(|| unsafe { variables::read(self.raw()) }).flatten()
    }

    pub fn evaluate(self) -> Option<&'a [u8]> {
        self.request.variable(VariableIndex(self.index as u32))
    }

    pub fn forget(self) {
        // SAFETY: as in `is_known`. This is how nginx itself forgets a value.
        unsafe {
            (*self.raw()).set_valid(0);
            (*self.raw()).set_not_found(0);
        }
    }

    /// Evaluates it, and makes nginx keep the value. Returns false if nginx keeps it anyway.
    pub fn pin(self) -> bool {
        self.evaluate();
        // SAFETY: as in `is_known`.
        unsafe {
            let was_volatile = (*self.raw()).no_cacheable() != 0;
            (*self.raw()).set_no_cacheable(0);
            was_volatile
        }
    }

    pub fn unpin(self) {
        // SAFETY: as in `is_known`.
        unsafe { (*self.raw()).set_no_cacheable(1) }
    }

    /// Returns the handler that the variable had.
    ///
    /// # Safety
    ///
    /// `handler` is fit to evaluate this variable for any request.
    pub unsafe fn replace_handler(
        self,
        handler: ffi::ngx_http_get_variable_pt,
    ) -> ffi::ngx_http_get_variable_pt {
        // SAFETY: the definition is this worker's own copy, and no reference to it is held.
        unsafe { std::mem::replace(&mut (*self.definition).get_handler, handler) }
    }

    fn raw(self) -> *mut ngx_variable_value_t {
        self.request.fields().variables.wrapping_add(self.index)
    }
}
