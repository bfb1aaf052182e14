//! Finding and defining stream variables.

use ngx::ffi::{self, ngx_conf_t, ngx_int_t, ngx_str_t};

use super::{Session, core_conf, find};
use crate::nginx::conf::borrowed;
use crate::nginx::{Conf, ConfError, VariableIndex, computed, variables};

type GetIndex = unsafe extern "C" fn(*mut ngx_conf_t, *mut ngx_str_t) -> ngx_int_t;
type Add =
    unsafe extern "C" fn(*mut ngx_conf_t, *mut ngx_str_t, usize) -> *mut ffi::ngx_stream_variable_t;

impl Conf {
    /// The variable may be defined later.
    pub fn stream_variable(&mut self, name: &[u8]) -> Option<VariableIndex> {
        // SAFETY: the function has this type, and is called inside `stream`; it copies the name.
        let index = unsafe {
            std::mem::transmute::<*mut _, Option<GetIndex>>(find(c"ngx_stream_get_variable_index"))?(
                self.0,
                &mut borrowed(name)?,
            )
        };
        index.try_into().ok().map(VariableIndex)
    }

    pub fn is_stream_variable(&self, name: &[u8]) -> bool {
        // SAFETY: both arrays exist, with these element types, until the last hook has run.
        unsafe {
            let Some(core) = core_conf(self.0) else { return false };
            let prefixes = core.prefix_variables.as_slice::<ffi::ngx_stream_variable_t>();
            variables::is_defined(name, core.variables_keys, prefixes.iter().map(|it| &it.name))
        }
    }

    pub fn define_stream_constant(&mut self, name: &str, text: &[u8]) -> Result<(), ConfError> {
        if self.is_stream_variable(name.as_bytes()) {
            return Err(variables::duplicate(name));
        }
        let data = variables::store_constant(self, text)?;
        // SAFETY: the handler is the one for this data.
        unsafe { self.define_stream_variable(name, Some(variables::get_constant), data) }
    }

    /// The variable is evaluated once for a session.
    pub fn define_stream_computed(
        &mut self,
        name: &str,
        compute: impl Fn(&Session) -> Option<&[u8]> + 'static,
    ) -> Result<(), ConfError> {
        if self.is_stream_variable(name.as_bytes()) {
            return Err(variables::duplicate(name));
        }
        let (handler, data) = computed::store(self, compute)?;
        // SAFETY: the handler is the one for this data.
        unsafe { self.add_stream_variable(name, 0, Some(handler), data) }
    }

    /// Defines a variable that is evaluated at each use.
    ///
    /// # Safety
    ///
    /// `handler` is fit to be called with `data` for any session.
    pub unsafe fn define_stream_variable(
        &mut self,
        name: &str,
        handler: ffi::ngx_stream_get_variable_pt,
        data: usize,
    ) -> Result<(), ConfError> {
        // SAFETY: by the caller's promise.
        unsafe { self.add_stream_variable(name, ffi::NGX_STREAM_VAR_NOCACHEABLE, handler, data) }
    }

    /// # Safety
    ///
    /// As for [`Self::define_stream_variable`].
    unsafe fn add_stream_variable(
        &mut self,
        name: &str,
        flags: u32,
        handler: ffi::ngx_stream_get_variable_pt,
        data: usize,
    ) -> Result<(), ConfError> {
        let mut name = borrowed(name.as_bytes()).unwrap_or_default();
        // SAFETY: the function has this type, and is called inside `stream`; it copies the name.
        let variable = unsafe {
            let add = std::mem::transmute::<*mut _, Option<Add>>(find(c"ngx_stream_add_variable"));
            let add = add.ok_or(String::from("this nginx does not export stream's functions"))?;
            add(self.0, &mut name, flags as _).as_mut()
        };
        let variable = variable.ok_or(ConfError::Logged)?;
        variable.get_handler = handler;
        variable.data = data;
        Ok(())
    }
}
