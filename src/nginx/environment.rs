//! The master's environment. Workers and an upgraded master inherit only the variables that
//! nginx's `env` list names.

use std::env;
use std::ffi::{CStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use ngx::ffi::{self, ngx_array_t, ngx_core_conf_t, ngx_str_t};

use super::layout::expect;
use super::{Conf, ConfError};

/// A process that lost these would trust the whole system's store in place of the chosen one.
const KEPT: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

/// Adds the variables that the module always reads to the list.
pub fn keep_variables(conf: &mut Conf) -> Result<(), ConfError> {
    KEPT.iter().try_for_each(|name| read(conf, name).map(drop))
}

/// Returns a variable's value, and sees to it that an upgraded master will find the same.
pub fn read(conf: &mut Conf, name: &str) -> Result<Option<Vec<u8>>, ConfError> {
    let value = inherited(name);
    let terminated = conf.copy_to_pool(name.as_bytes())?;
    let list = env_list(conf)?;
    // SAFETY: the list holds names.
    let listed = unsafe { list.as_slice::<ngx_str_t>() };
    if let Some(entry) = listed.iter().find(|it| it.as_bytes() == name.as_bytes()) {
        // SAFETY: the name starts a word of the configuration, `NAME` or `NAME=value`, which ends
        // with a NUL.
        let word = unsafe { CStr::from_ptr(entry.data.cast()) };
        return Ok(value_in(word, name).or(value));
    }
    if value.is_some() {
        // SAFETY: the name lives as long as the list, and ends with the NUL that nginx expects.
        let place = unsafe { ffi::ngx_array_push(list).cast::<ngx_str_t>().as_mut() };
        *place.ok_or(ConfError::Logged)? = terminated;
    }
    Ok(value)
}

fn env_list(conf: &mut Conf) -> Result<&mut ngx_array_t, ConfError> {
    // SAFETY: the parser's cycle has the core configuration, which nothing else refers to now.
    let list = unsafe {
        let core = (*(*conf.0).cycle).conf_ctx.add(ffi::ngx_core_module.index).read();
        &mut (*core.cast::<ngx_core_conf_t>()).env
    };
    expect("ngx_core_conf_t", list.size == size_of::<ngx_str_t>())?;
    Ok(list)
}

/// Looks in a copy of the environment, which [`keep_variables`] has made as the first block began.
/// Later, njs and perl strip the process's own.
fn inherited(name: &str) -> Option<Vec<u8>> {
    static AT_START: LazyLock<Vec<(OsString, OsString)>> =
        LazyLock::new(|| env::vars_os().collect());
    AT_START.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_bytes().to_vec())
}

fn value_in(entry: &CStr, name: &str) -> Option<Vec<u8>> {
    Some(entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec())
}
