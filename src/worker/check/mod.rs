//! The first worker checks each cluster at its start and for `kafka_status ready`, and all workers
//! can read what it has found.

mod driver;
mod shared_report;

use std::collections::BTreeMap;
use std::rc::Rc;

use driver::CheckDriver;
pub use shared_report::{Findings, SharedReport};

use crate::config::Cluster;
use crate::nginx::process::process_local;
use crate::nginx::{log, process};

process_local! {
    /// Each configuration has its own, so an old worker's findings never pass for a new one's.
    static REPORTS: BTreeMap<String, Rc<SharedReport>>;
    static DRIVERS: Vec<Rc<CheckDriver>>;
}

/// The master calls this when it has accepted a configuration.
pub fn prepare(clusters: &[&Cluster]) {
    let mut reports = BTreeMap::new();
    for Cluster { name, .. } in clusters {
        match SharedReport::new() {
            Ok(report) => _ = reports.insert(name.clone(), Rc::new(report)),
            Err(error) => log::cluster(log::ERROR, name, &format!("it cannot be checked: {error}")),
        }
    }
    REPORTS.set(reports);
}

/// `topics` are the cluster's literal ones. `has_probes` says whether any location may ask.
pub fn start(cluster: &Cluster, topics: Vec<String>, has_probes: bool) {
    if process::is_first_worker()
        && (cluster.client.check_at_start || has_probes)
        && let Some(report) = report_of(&cluster.name)
    {
        let driver = CheckDriver::start(cluster, topics, report, has_probes);
        DRIVERS.with_borrow_mut(|drivers| drivers.push(driver));
    }
}

pub fn report_of(cluster: &str) -> Option<Rc<SharedReport>> {
    REPORTS.with_borrow(|reports| reports.get(cluster).cloned())
}
