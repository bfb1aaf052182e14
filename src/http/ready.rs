//! `kafka_status ready [cluster=name]`

use std::cell::OnceCell;
use std::rc::{Rc, Weak};

use ngx_kafka_client::Millis;

use super::CONTEXT;
use crate::config::{ClusterKind, Clusters, with_clusters};
use crate::nginx::http::{Request, Response, Suspended, Verdict};
use crate::nginx::{ConfError, Place, Timer, clock};
use crate::status::Readiness;

/// A probe waits this long for a fresh check, which keeps its answer within a second.
const LONGEST_WAIT: Millis = 800;
const POLL: Millis = 25;

/// The directives of an `http` block, each with the cluster that it names.
#[derive(Default)]
pub struct Probes(Vec<(Option<String>, Place)>);

/// A request that waits for a check. The request's context owns it.
pub struct Probe {
    clusters: Vec<String>,
    until: Millis,
    timer: Timer,
    request: OnceCell<Suspended>,
}

impl Probes {
    /// Returns the position for [`Self::answer`].
    pub fn add(&mut self, cluster: Option<String>, place: Place) -> usize {
        self.0.push((cluster, place));
        self.0.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Stream's clusters may not have been read yet, so their names are left to the answer.
    pub fn check_names(&self, clusters: &Clusters) -> Result<(), ConfError> {
        for (name, place) in &self.0 {
            if let Some(name) =
                name.as_ref().filter(|it| !it.starts_with(ClusterKind::Stream.prefix()))
            {
                clusters.find(Some(name)).map_err(|text| ConfError::At(place.clone(), text))?;
            }
        }
        Ok(())
    }

    /// Returns `None` if the request waits.
    pub fn answer(&self, position: usize, request: &Request) -> Option<Verdict> {
        let clusters = match &self.0[position].0 {
            Some(name) => vec![name.clone()],
            None => with_clusters(|all| all.iter().map(|it| it.name.clone()).collect()),
        };
        let readiness = Readiness::probe(&clusters);
        if readiness.is_fresh() {
            return Some(respond(request, &readiness));
        }
        let Some((context, suspended)) = CONTEXT.suspend(request) else {
            return Some(Verdict::page(500));
        };
        let probe = Probe::new(clusters);
        probe.request.get_or_init(|| suspended);
        context.probe.replace(Some(probe));
        None
    }
}

impl Probe {
    fn new(clusters: Vec<String>) -> Rc<Self> {
        Rc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let timer = Timer::holding(Rc::new(move || {
                if let Some(probe) = this.upgrade() {
                    probe.poll();
                }
            }));
            let now = clock::monotonic();
            timer.set(now + POLL);
            Self { clusters, until: now + LONGEST_WAIT, timer, request: OnceCell::new() }
        })
    }

    fn poll(&self) {
        let now = clock::monotonic();
        let readiness = Readiness::probe(&self.clusters);
        if !readiness.is_fresh() && now < self.until {
            self.timer.set(now + POLL);
        } else if let Some(request) = self.request.get() {
            request.resume(|request| respond(request, &readiness));
        }
    }
}

fn respond(request: &Request, readiness: &Readiness) -> Verdict {
    let status = if readiness.is_ready() { 200 } else { 503 };
    let body = readiness.json();
    request.respond(Response { status, content_type: "application/json", body: body.as_bytes() })
}
