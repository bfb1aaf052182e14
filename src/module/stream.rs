//! The stream module as nginx sees it: its tables, and entry points that lead to [`crate::stream`].

use std::ffi::{c_char, c_void};

use ngx::ffi::{
    self, ngx_command_t, ngx_conf_t, ngx_int_t, ngx_module_t, ngx_stream_conf_ctx_t,
    ngx_stream_session_t, ngx_variable_value_t,
};

use super::configuration::{self, create, create_main};
use crate::nginx::environment::keep_variables;
use crate::nginx::stream::{Session, core_conf, error_log, layout, main_conf};
use crate::nginx::{
    Conf, ConfError, Cycle, ERROR, OK, clock, conf_status, guard, modules, variables,
};
use crate::sink::{Logs, utc_time};
use crate::stream::{DIRECTIVES, Directive, Main};

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub static mut ngx_stream_kafka_module: ngx_module_t = ngx_module_t {
    ctx: (&raw const HOOKS).cast_mut().cast(),
    commands: (&raw mut COMMANDS).cast(),
    type_: ffi::NGX_STREAM_MODULE as _,
    ..ngx_module_t::default()
};

static HOOKS: ffi::ngx_stream_module_t = ffi::ngx_stream_module_t {
    preconfiguration: Some(preconfiguration),
    postconfiguration: Some(postconfiguration),
    create_main_conf: Some(create_main::<Main>),
    init_main_conf: Some(init_main),
    create_srv_conf: Some(create::<Logs>),
    merge_srv_conf: Some(merge_server),
};

static mut COMMANDS: [ngx_command_t; DIRECTIVES.len() + 1] = {
    let mut commands = [ngx_command_t::empty(); _];
    let mut index = 0;
    while index < DIRECTIVES.len() {
        let Directive { name, is_allowed_in_server, syntax, .. } = &DIRECTIVES[index];
        let contexts = ffi::NGX_STREAM_MAIN_CONF
            | if *is_allowed_in_server { ffi::NGX_STREAM_SRV_CONF } else { 0 };
        let level = std::mem::offset_of!(ngx_stream_conf_ctx_t, srv_conf);
        commands[index] =
            configuration::command(name, contexts, syntax, on_directive, level, index);
        index += 1;
    }
    commands
};

#[inline]
fn module() -> &'static ngx_module_t {
    let module = &raw const ngx_stream_kafka_module;
    // SAFETY: nginx changes it only while loading it, when none of our code runs.
    unsafe { &*module }
}

pub fn main_of(cycle: Cycle<'_>) -> Option<&Main> {
    let cycle = cycle.fields();
    let stream = modules::find(cycle, c"ngx_stream_module")?;
    // SAFETY: stream's entry is null without its block, and else has a `Main` for us, which lives
    // as long as the cycle and no longer changes.
    unsafe {
        let block =
            cycle.conf_ctx.add(stream.index).read().cast::<ngx_stream_conf_ctx_t>().as_ref()?;
        block.main_conf.add(module().ctx_index).read().cast::<Main>().as_ref()
    }
}

unsafe extern "C" fn on_directive(
    parser: *mut ngx_conf_t,
    command: *mut ngx_command_t,
    logs: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes one of `COMMANDS` and our server configuration, inside `stream`.
    unsafe {
        let directive = &DIRECTIVES[(*command).offset];
        let main = main_conf(parser, module()).ok_or(ConfError::Logged);
        let logs = &mut *logs.cast();
        conf_status(Conf::from_raw(parser).run(|conf| (directive.read)(conf, main?, logs)))
    }
}

unsafe extern "C" fn preconfiguration(parser: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: nginx passes its parser.
    let mut conf = unsafe { Conf::from_raw(parser) };
    if conf.run(layout::check_configurations) && conf.run(keep_variables) { OK } else { ERROR }
}

/// If this library was loaded before stream, there is no table of variables before this hook.
unsafe extern "C" fn init_main(parser: *mut ngx_conf_t, _: *mut c_void) -> *mut c_char {
    // SAFETY: nginx passes its parser.
    let mut conf = unsafe { Conf::from_raw(parser) };
    // SAFETY: the handler needs nothing but a live session.
    let define_time = |conf: &mut Conf| unsafe {
        conf.define_stream_variable("kafka_time", Some(on_get_time), 0)
    };
    conf_status(conf.run(layout::check_session) && conf.run(define_time))
}

unsafe extern "C" fn merge_server(
    parser: *mut ngx_conf_t,
    parent: *mut c_void,
    child: *mut c_void,
) -> *mut c_char {
    // SAFETY: two distinct values from `create::<Logs>`.
    unsafe { (*child.cast::<Logs>()).inherit(&*parent.cast()) };
    // SAFETY: the parser is at the child, and nothing else refers to our main configuration.
    if let Some(main) = unsafe { main_conf::<Main>(parser, module()) } {
        // SAFETY: as above.
        main.error_logs.chains.extend(unsafe { error_log(parser) });
    }
    conf_status(true)
}

unsafe extern "C" fn postconfiguration(parser: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: the configuration is still being read, and the phases exist by now. A handler array
    // takes function pointers.
    unsafe {
        let Some(main) = main_conf::<Main>(parser, module()) else { return ERROR };
        let finish = |conf: &mut Conf| main.finish(conf, conf.is_last_of_its_kind(module()));
        if !Conf::from_raw(parser).run(finish) {
            return ERROR;
        } else if !main.has_log() {
            return OK;
        }
        let Some(core) = core_conf(parser) else { return ERROR };
        let phase = &mut core.phases[ffi::ngx_stream_phases_NGX_STREAM_LOG_PHASE as usize];
        let slot = ffi::ngx_array_push(&mut phase.handlers).cast::<ffi::ngx_stream_handler_pt>();
        slot.as_mut().map_or(ERROR, |slot| {
            *slot = Some(log_phase);
            OK
        })
    }
}

unsafe extern "C" fn log_phase(session: *mut ngx_stream_session_t) -> ngx_int_t {
    // SAFETY: a session being logged has its configuration, which no longer changes.
    unsafe {
        let ours = |all: *mut *mut c_void| all.add(module().ctx_index).read();
        let main = &*ours((*session).main_conf).cast::<Main>();
        let logs = &*ours((*session).srv_conf).cast::<Logs>();
        guard((), || main.log(logs, &Session::from_raw(session)));
    }
    OK
}

unsafe extern "C" fn on_get_time(
    session: *mut ngx_stream_session_t,
    value: *mut ngx_variable_value_t,
    _: usize,
) -> ngx_int_t {
    // SAFETY: nginx passes a live session, whose connection has a pool, and a value to fill.
    guard(ERROR, || unsafe {
        let pool = (*(*session).connection).pool;
        variables::fill(value, pool, Some(utc_time(clock::wall(), &mut [0; _])))
    })
}
