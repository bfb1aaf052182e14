//! Finding and defining http variables.

use ngx::ffi::{self, ngx_http_request_t, ngx_int_t, ngx_str_t, ngx_variable_value_t};
use ngx::http::{HttpModuleMainConf, NgxHttpCoreModule};
use ngx_kafka_render::Scratch;

use super::Request;
use crate::nginx::conf::borrowed;
use crate::nginx::{Conf, ConfError, OK, guard};

#[derive(Clone, Copy)]
pub struct VariableIndex(pub(super) u32);

/// A variable of ours, evaluated at each use.
pub struct Definition {
    pub name: &'static str,
    pub get: for<'a> fn(&Request, &'a mut Scratch) -> &'a [u8],
}

impl Conf {
    /// The variable may be defined later.
    pub fn http_variable(&mut self, name: &[u8]) -> Option<VariableIndex> {
        // SAFETY: called inside `http`; nginx copies the name.
        let index = unsafe { ffi::ngx_http_get_variable_index(self.0, &mut borrowed(name)?) };
        index.try_into().ok().map(VariableIndex)
    }

    /// Whether anything has defined the variable so far.
    pub fn has_http_variable(&self, name: &[u8]) -> bool {
        let name = name.to_ascii_lowercase();
        // SAFETY: both arrays exist, with these element types, until the last hook has run.
        unsafe {
            let Some(core) = NgxHttpCoreModule::main_conf(&*self.0) else { return false };
            let whole = (*core.variables_keys).keys.as_slice::<ffi::ngx_hash_key_t>();
            let prefixes = core.prefix_variables.as_slice::<ffi::ngx_http_variable_t>();
            whole.iter().any(|variable| variable.key.as_bytes() == name)
                || prefixes.iter().any(|prefix| name.starts_with(prefix.name.as_bytes()))
        }
    }

    /// If not, a module that is loaded after ours could still define variables.
    pub fn is_last_http_module(&self) -> bool {
        // SAFETY: the cycle lists `modules_n` modules.
        let modules = unsafe {
            let cycle = &*(*self.0).cycle;
            std::slice::from_raw_parts(cycle.modules, cycle.modules_n)
        };
        // SAFETY: each of them is a valid static.
        let is_http = |module: &&*mut ffi::ngx_module_t| unsafe { (***module).type_ } == ffi::NGX_HTTP_MODULE as usize;
        modules
            .iter()
            .rfind(is_http)
            .is_some_and(|&last| std::ptr::eq(last, super::module::module()))
    }
}

impl Definition {
    pub(super) fn register(&'static self, conf: &mut Conf) -> Result<(), ConfError> {
        let mut name = borrowed(self.name.as_bytes()).unwrap_or_default();
        // SAFETY: called inside `http`; nginx copies the name.
        let variable = unsafe {
            ffi::ngx_http_add_variable(conf.0, &mut name, ffi::NGX_HTTP_VAR_NOCACHEABLE as _)
                .as_mut()
        };
        let variable = variable.ok_or(ConfError::Logged)?;
        variable.get_handler = Some(on_get);
        variable.data = std::ptr::from_ref(self).expose_provenance();
        Ok(())
    }
}

unsafe extern "C" fn on_get(
    request: *mut ngx_http_request_t,
    value: *mut ngx_variable_value_t,
    data: usize,
) -> ngx_int_t {
    // SAFETY: `register` stored a static definition; nginx passes a live request and a value to
    // fill, whose bytes are copied to the request's pool.
    guard(None, || unsafe {
        let definition = &*std::ptr::with_exposed_provenance::<Definition>(data);
        let mut scratch = [0; _];
        let text = ngx_str_t::from_bytes(
            (*request).pool,
            (definition.get)(&Request(request), &mut scratch),
        )?;
        (*value).data = text.data;
        (*value).set_len(text.len as _);
        (*value).set_valid(1);
        (*value).set_not_found(0);
        Some(OK)
    })
    .unwrap_or(ffi::NGX_ERROR as _)
}
