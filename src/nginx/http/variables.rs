//! Finding and defining http variables.

use ngx::ffi;
use ngx::http::{HttpModuleMainConf, NgxHttpCoreModule};

use super::Request;
use crate::nginx::conf::borrowed;
use crate::nginx::{Caching, Conf, ConfError, VariableIndex, computed, variables};

impl Conf {
    /// The variable may be defined later.
    pub fn http_variable(&mut self, name: &[u8]) -> Option<VariableIndex> {
        // SAFETY: called inside `http`; nginx copies the name.
        let index = unsafe { ffi::ngx_http_get_variable_index(self.0, &mut borrowed(name)?) };
        index.try_into().ok().map(VariableIndex)
    }

    pub fn is_http_variable(&self, name: &[u8]) -> bool {
        // SAFETY: both arrays exist, with these element types, until the last hook has run.
        unsafe {
            let Some(core) = NgxHttpCoreModule::main_conf(&*self.0) else { return false };
            let prefixes = core.prefix_variables.as_slice::<ffi::ngx_http_variable_t>();
            variables::is_defined(name, core.variables_keys, prefixes.iter().map(|it| &it.name))
        }
    }

    pub fn define_http_constant(&mut self, name: &str, text: &[u8]) -> Result<(), ConfError> {
        if self.is_http_variable(name.as_bytes()) {
            return Err(variables::duplicate(name));
        }
        let data = variables::store_constant(self, text)?;
        // SAFETY: the handler is the one for this data.
        unsafe { self.define_http_variable(name, Some(variables::get_constant), data) }
    }

    pub fn define_http_computed(
        &mut self,
        name: &str,
        caching: Caching,
        compute: impl Fn(&Request) -> Option<&[u8]> + 'static,
    ) -> Result<(), ConfError> {
        if self.is_http_variable(name.as_bytes()) {
            return Err(variables::duplicate(name));
        }
        let (handler, data) = computed::store(self, compute)?;
        let flags = if caching == Caching::Never { ffi::NGX_HTTP_VAR_NOCACHEABLE } else { 0 };
        // SAFETY: the handler is the one for this data.
        unsafe { self.add_http_variable(name, flags, Some(handler), data) }
    }

    /// Defines a variable that is evaluated at each use.
    ///
    /// # Safety
    ///
    /// `handler` is fit to be called with `data` for any request.
    pub unsafe fn define_http_variable(
        &mut self,
        name: &str,
        handler: ffi::ngx_http_get_variable_pt,
        data: usize,
    ) -> Result<(), ConfError> {
        // SAFETY: by the caller's promise.
        unsafe { self.add_http_variable(name, ffi::NGX_HTTP_VAR_NOCACHEABLE, handler, data) }
    }

    /// # Safety
    ///
    /// As for [`Self::define_http_variable`].
    unsafe fn add_http_variable(
        &mut self,
        name: &str,
        flags: u32,
        handler: ffi::ngx_http_get_variable_pt,
        data: usize,
    ) -> Result<(), ConfError> {
        let mut name = borrowed(name.as_bytes()).unwrap_or_default();
        // SAFETY: called inside `http`; nginx copies the name.
        let variable =
            unsafe { ffi::ngx_http_add_variable(self.0, &mut name, flags as _).as_mut() };
        let variable = variable.ok_or(ConfError::Logged)?;
        variable.get_handler = handler;
        variable.data = data;
        Ok(())
    }
}
