//! Compares http's structures with ours, as [`crate::nginx::layout`] explains.

use std::mem::offset_of;
use std::ptr;

use ngx::ffi::{
    self, ngx_http_core_loc_conf_t, ngx_http_core_main_conf_t, ngx_http_request_t,
    ngx_http_variable_t,
};
use ngx::http::{HttpModuleMainConf, NgxHttpCoreModule};

use super::flags;
use crate::nginx::layout::{self, Probe, check_directives, expect};
use crate::nginx::{Conf, ConfError};

const REQUEST: &str = "ngx_http_request_t";

/// Variables whose `data` is the offset of a field in the request.
const OFFSETS: [(&str, usize); 8] = [
    ("http_host", offset_of!(ngx_http_request_t, headers_in.host)),
    ("http_referer", offset_of!(ngx_http_request_t, headers_in.referer)),
    ("http_user_agent", offset_of!(ngx_http_request_t, headers_in.user_agent)),
    ("content_type", offset_of!(ngx_http_request_t, headers_in.content_type)),
    ("sent_http_link", offset_of!(ngx_http_request_t, headers_out.link)),
    ("request_uri", offset_of!(ngx_http_request_t, unparsed_uri)),
    ("server_protocol", offset_of!(ngx_http_request_t, http_protocol)),
    ("limit_rate", offset_of!(ngx_http_request_t, limit_rate)),
];

type SetFlag = unsafe extern "C" fn(*mut ngx_http_request_t);

/// Variables that show one bit of the request, with their text when it is set.
const BITS: [(&str, SetFlag, &str); 2] =
    [("pipe", flags::set_pipeline, "p"), ("request_completion", flags::set_request_complete, "OK")];

/// This must run before any directive of `http`, since a `map` can redefine `$limit_rate`.
pub fn check(conf: &mut Conf) -> Result<(), ConfError> {
    layout::check_core(conf)?;
    check_configurations()?;

    // SAFETY: the parser is inside `http`.
    let core = NgxHttpCoreModule::main_conf(unsafe { &*conf.0 }).ok_or(ConfError::Logged)?;
    let find = |name| {
        // SAFETY: these are http's variables, and the configuration is being read.
        unsafe { layout::find_variable::<ngx_http_variable_t>(core.variables_keys, name) }
    };
    for (name, offset) in OFFSETS {
        expect(REQUEST, find(name).is_none_or(|variable| variable.data == offset))?;
    }
    for (name, set, text) in BITS {
        let get = find(name).and_then(|variable| variable.get_handler);
        // SAFETY: a request holds only numbers and pointers, and these handlers read one bit of it.
        let is_seen = get.is_none_or(|get| unsafe {
            let mut request = Probe::<ngx_http_request_t>::new();
            set(request.as_ptr());
            layout::gives(text, |value| _ = get(request.as_ptr(), value, 0))
        });
        expect(REQUEST, is_seen)?;
    }
    expect("ngx_http_request_body_t", find("request_body").is_none_or(finds_body))
}

/// Whether `$request_body` shows a body that lies where we would look for it.
fn finds_body(variable: &ngx_http_variable_t) -> bool {
    const TEXT: &str = "body";
    // SAFETY: the probes hold only numbers and pointers, and outlive the handler, which only reads
    // a lone buffer.
    variable.get_handler.is_none_or(|get| unsafe {
        let mut request = Probe::<ngx_http_request_t>::new();
        let mut body = Probe::<ffi::ngx_http_request_body_t>::new();
        let mut buffer = Probe::<ffi::ngx_buf_t>::new();
        let mut chain = ffi::ngx_chain_t { buf: buffer.as_ptr(), next: ptr::null_mut() };
        let text = TEXT.as_bytes().as_ptr_range();
        (*buffer.as_ptr()).pos = text.start.cast_mut();
        (*buffer.as_ptr()).last = text.end.cast_mut();
        (*body.as_ptr()).bufs = &raw mut chain;
        (*request.as_ptr()).request_body = body.as_ptr();
        layout::gives(TEXT, |value| _ = get(request.as_ptr(), value, 0))
    })
}

fn check_configurations() -> Result<(), ConfError> {
    type Main = ngx_http_core_main_conf_t;
    type Location = ngx_http_core_loc_conf_t;

    // SAFETY: nginx does not change a module while a hook runs.
    let core = unsafe { &*ptr::addr_of!(ffi::ngx_http_core_module) };
    let main = [(c"variables_hash_bucket_size", offset_of!(Main, variables_hash_bucket_size))];
    check_directives("ngx_http_core_main_conf_t", core, &main)?;
    let location = [
        (c"client_max_body_size", offset_of!(Location, client_max_body_size)),
        (c"keepalive_requests", offset_of!(Location, keepalive_requests)),
        (c"client_body_temp_path", offset_of!(Location, client_body_temp_path)),
        (c"types_hash_max_size", offset_of!(Location, types_hash_max_size)),
    ];
    check_directives("ngx_http_core_loc_conf_t", core, &location)
}
