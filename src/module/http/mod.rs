//! The http module as nginx sees it: its tables, and entry points that lead to [`crate::http`].

pub(super) mod filters;
mod variables;

use std::ffi::{c_char, c_void};
use std::ptr;

use ngx::ffi::{self, ngx_command_t, ngx_conf_t, ngx_http_request_t, ngx_int_t, ngx_module_t};
use ngx::http::{HttpModuleConfExt, HttpModuleLocationConf, HttpModuleMainConf, NgxHttpCoreModule};

use super::configuration::{self, create, create_main};
use super::lifecycle;
use crate::http::{self, CONTEXT, DIRECTIVES, Directive, Level, Location, Main, Step};
use crate::nginx::environment::keep_variables;
use crate::nginx::http::{Request, Verdict, check_layout};
use crate::nginx::{Conf, ConfError, Cycle, ERROR, LogChain, OK, conf_status, guard};

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub static mut ngx_http_kafka_module: ngx_module_t = ngx_module_t {
    ctx: (&raw const HOOKS).cast_mut().cast(),
    commands: (&raw mut COMMANDS).cast(),
    type_: ffi::NGX_HTTP_MODULE as _,
    init_module: Some(lifecycle::init_module),
    init_process: Some(lifecycle::init_process),
    exit_process: Some(lifecycle::exit_process),
    exit_master: Some(lifecycle::exit_master),
    ..ngx_module_t::default()
};

static HOOKS: ffi::ngx_http_module_t = ffi::ngx_http_module_t {
    preconfiguration: Some(preconfiguration),
    postconfiguration: Some(postconfiguration),
    create_main_conf: Some(create_main::<Main>),
    init_main_conf: None,
    create_srv_conf: None,
    merge_srv_conf: None,
    create_loc_conf: Some(create::<Location>),
    merge_loc_conf: Some(merge_location),
};

static mut COMMANDS: [ngx_command_t; DIRECTIVES.len() + 1] = {
    let mut commands = [ngx_command_t::empty(); _];
    let mut index = 0;
    while index < DIRECTIVES.len() {
        commands[index] = command(index);
        index += 1;
    }
    commands
};

const fn command(index: usize) -> ngx_command_t {
    const LEVELS: u32 = ffi::NGX_HTTP_MAIN_CONF | ffi::NGX_HTTP_SRV_CONF | ffi::NGX_HTTP_LOC_CONF;
    let Directive { name, level, syntax, .. } = &DIRECTIVES[index];
    let contexts = match level {
        Level::Http => ffi::NGX_HTTP_MAIN_CONF,
        Level::Any => LEVELS,
        Level::Log => LEVELS | ffi::NGX_HTTP_LIF_CONF | ffi::NGX_HTTP_LMT_CONF,
        Level::Content => ffi::NGX_HTTP_LOC_CONF | ffi::NGX_HTTP_LIF_CONF,
    };
    configuration::command(
        name,
        contexts,
        syntax,
        on_directive,
        ffi::NGX_HTTP_LOC_CONF_OFFSET,
        index,
    )
}

#[inline]
fn module() -> &'static ngx_module_t {
    let module = &raw const ngx_http_kafka_module;
    // SAFETY: nginx changes it only while loading it, when none of our code runs.
    unsafe { &*module }
}

/// # Safety
///
/// `owner` is of a live configuration. A `&mut` is made only while that is being read.
#[inline]
unsafe fn main_conf(owner: &impl HttpModuleConfExt) -> Option<ptr::NonNull<Main>> {
    // SAFETY: `create_main::<Main>` made it.
    unsafe { owner.http_main_conf_unchecked(module()) }
}

pub fn main_of(cycle: Cycle<'_>) -> Option<&Main> {
    // SAFETY: the configuration lives as long as its cycle, and no longer changes.
    unsafe { main_conf(cycle.fields()).map(|main| main.as_ref()) }
}

/// Returns the request with our configurations for it.
///
/// # Safety
///
/// The request outlives the result. So does its configuration, which no longer changes.
#[inline]
unsafe fn enter<'a>(request: *mut ngx_http_request_t) -> Option<(Request, &'a Main, &'a Location)> {
    // SAFETY: by the caller's promise.
    unsafe {
        let main = main_conf(&*request)?.as_ref();
        let location = (*request).http_location_conf_unchecked(module())?.as_ref();
        Some((Request::from_raw(request), main, location))
    }
}

unsafe extern "C" fn on_directive(
    parser: *mut ngx_conf_t,
    command: *mut ngx_command_t,
    location: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes one of `COMMANDS` and our location configuration, inside `http`.
    let directive = &DIRECTIVES[unsafe { (*command).offset }];
    // SAFETY: as above.
    let main = unsafe { main_conf(&*parser).map(|mut main| main.as_mut()) };
    // SAFETY: as above.
    let location = unsafe { &mut *location.cast() };
    let read = |conf: &mut Conf| (directive.read)(conf, main.ok_or(ConfError::Logged)?, location);
    if matches!(directive.level, Level::Content) {
        // SAFETY: the parser is inside a location, whose core configuration nothing else holds.
        if let Some(core) = NgxHttpCoreModule::location_conf_mut(unsafe { &*parser }) {
            core.handler = Some(content_phase);
        }
    }
    // SAFETY: nginx passes its parser.
    conf_status(unsafe { Conf::from_raw(parser) }.run(read))
}

unsafe extern "C" fn merge_location(
    parser: *mut ngx_conf_t,
    parent: *mut c_void,
    child: *mut c_void,
) -> *mut c_char {
    // SAFETY: two distinct values from `create::<Location>`, and the parser is at the child.
    unsafe {
        let child = &mut *child.cast::<Location>();
        let Some(core) = NgxHttpCoreModule::location_conf_mut(&*parser) else {
            return conf_status(false);
        };
        // `if` and `limit_except` are locations without a name. nginx keeps a content handler
        // through the first, but not through the second.
        child.inherit(&*parent.cast(), core.noname() != 0 && core.handler.is_none());
        if child.has_content() && core.lmt_excpt() != 0 {
            core.handler = Some(content_phase);
        }
        if let Some(mut main) = main_conf(&*parser) {
            main.as_mut().outputs.error_logs.chains.extend(LogChain::from_raw(core.error_log));
        }
    }
    conf_status(true)
}

unsafe extern "C" fn preconfiguration(parser: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: nginx has given the module its place, which stays while any configuration has the
    // module. No other key is bound to it.
    unsafe { CONTEXT.bind(module()) };
    // SAFETY: nginx passes its parser.
    let mut conf = unsafe { Conf::from_raw(parser) };
    let steps = [check_layout, keep_variables, variables::define_all];
    if steps.into_iter().all(|step| conf.run(step)) { OK } else { ERROR }
}

unsafe extern "C" fn postconfiguration(parser: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: the configuration is still being read, and nothing else refers to ours.
    let Some(main) = (unsafe { main_conf(&*parser).map(|mut main| main.as_mut()) }) else {
        return ERROR;
    };
    // SAFETY: nginx passes its parser.
    let mut conf = unsafe { Conf::from_raw(parser) };
    if !conf.run(|conf| main.finish(conf, conf.is_last_of_its_kind(module()))) {
        return ERROR;
    }
    if !main.outputs.has_log() {
        return OK;
    }
    // SAFETY: the phases exist by now, and a handler array takes function pointers.
    unsafe {
        let Some(core) = NgxHttpCoreModule::main_conf_mut(&*parser) else { return ERROR };
        let phase = &mut core.phases[ffi::ngx_http_phases_NGX_HTTP_LOG_PHASE as usize];
        let slot = ffi::ngx_array_push(&mut phase.handlers).cast::<ffi::ngx_http_handler_pt>();
        slot.as_mut().map_or(ERROR, |slot| {
            *slot = Some(log_phase);
            OK
        })
    }
}

unsafe extern "C" fn log_phase(request: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    if let Some((request, main, location)) = unsafe { enter(request) } {
        guard((), || main.outputs.log(&location.logs, &request));
    }
    OK
}

unsafe extern "C" fn content_phase(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let Some((request, main, location)) = (unsafe { enter(raw) }) else { return ERROR };
    match guard(Step::Finish(Verdict::page(500)), || http::serve(&request, main, location)) {
        Step::Finish(verdict) => verdict.code(),
        Step::ReadBody => {
            // SAFETY: the request is live, and in its content phase.
            match unsafe { ffi::ngx_http_read_client_request_body(raw, Some(on_body)) } {
                code @ 300.. => code,
                _ => ffi::NGX_DONE as _,
            }
        }
    }
}

unsafe extern "C" fn on_body(raw: *mut ngx_http_request_t) {
    let failure = Some(Verdict::page(500));
    // SAFETY: nginx passes a live request.
    let verdict = match unsafe { enter(raw) } {
        Some((request, main, location)) => {
            guard(failure, || http::on_body(&request, main, location))
        }
        None => failure,
    };
    if let Some(verdict) = verdict {
        // SAFETY: the request has the reference that reading its body took.
        unsafe { ffi::ngx_http_finalize_request(raw, verdict.code()) };
    }
}
