//! The hooks through which nginx starts and ends its processes.
//!
//! The configuration comes from the cycle, never from a static: a failed reload leaves those
//! pointing into a configuration that is gone.

use ngx::ffi::{self, ngx_cycle_t, ngx_int_t};

use super::http;
use crate::config::{Clusters, Subsystems};
use crate::nginx::{Cycle, OK, guard, process};
use crate::sink::ErrorLogs;
use crate::{error_log, lua, master, worker};

pub(super) fn subsystems(cycle: Cycle<'_>) -> Subsystems<'_> {
    #[cfg(ngx_feature = "stream")]
    let stream = super::stream::main_of(cycle).map(|main| &main.clusters);
    #[cfg(not(ngx_feature = "stream"))]
    let stream = None;
    Subsystems { http: http::main_of(cycle).map(|main| &main.outputs.clusters), stream }
}

/// Returns what each block knows of the error log, with its clusters.
fn error_logs(cycle: Cycle<'_>) -> Vec<(&ErrorLogs, &Clusters)> {
    let mut blocks = Vec::new();
    blocks.extend(http::main_of(cycle).map(|it| (&it.outputs.error_logs, &it.outputs.clusters)));
    #[cfg(ngx_feature = "stream")]
    blocks.extend(super::stream::main_of(cycle).map(|it| (&it.error_logs, &it.clusters)));
    blocks
}

pub(super) unsafe extern "C" fn init_module(raw: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: this is a plain global.
    let is_test = unsafe { ffi::ngx_test_config != 0 };
    // SAFETY: nginx passes the cycle that it has just read.
    let cycle = unsafe { Cycle::from_raw(raw) };
    if !is_test {
        guard((), || {
            let blocks = error_logs(cycle);
            if let Some(sink) = blocks.iter().find_map(|(logs, _)| logs.sink.as_ref()) {
                let chains = blocks.iter().flat_map(|(logs, _)| logs.chains.clone()).collect();
                // SAFETY: this is the hook, and the chains are this cycle's.
                error_log::prepare(sink, |tap| unsafe { tap.attach(raw, chains) });
            }
        });
        guard((), || {
            // SAFETY: as above. The earlier reference has not outlived the change to its logs.
            let cycle = unsafe { Cycle::from_raw(raw) };
            let clusters = subsystems(cycle).clusters();
            master::prepare(&clusters, &process::identity_of(cycle.fields()));
            worker::check::prepare(&clusters);
            if let Some(main) = http::main_of(cycle) {
                main.outputs.prepare_topic_counts();
            }
            #[cfg(ngx_feature = "stream")]
            if let Some(main) = super::stream::main_of(cycle) {
                main.prepare_topic_counts();
            }
        });
    }
    OK
}

pub(super) unsafe extern "C" fn init_process(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: the cycle is the one that this process will run.
    let cycle = unsafe { Cycle::from_raw(cycle) };
    if process::serves_requests() {
        // A worker that cannot produce still serves requests.
        guard((), || {
            let has_probes = http::main_of(cycle).is_some_and(|main| !main.probes.is_empty());
            if let Some(main) = http::main_of(cycle) {
                main.outputs.start_worker(has_probes);
            }
            #[cfg(ngx_feature = "stream")]
            if let Some(main) = super::stream::main_of(cycle) {
                main.start_worker(has_probes);
            }
            for (logs, clusters) in error_logs(cycle) {
                if let Some(sink) = &logs.sink {
                    error_log::start_worker(sink, clusters.all());
                }
            }
            worker::start_ticking();
        });
    }
    OK
}

pub(super) unsafe extern "C" fn exit_process(_: *mut ngx_cycle_t) {
    guard((), worker::exit);
    guard((), lua::exit);
}

pub(super) unsafe extern "C" fn exit_master(_: *mut ngx_cycle_t) {
    guard((), master::exit);
    guard((), error_log::exit_master);
}
