//! Whether clusters could take a first record, by their last checks.

use ngx_kafka_client::Millis;
use ngx_kafka_render::quote_json;

use crate::nginx::clock;
use crate::worker::check::{self, Findings};

/// An older check is not used if another can be had in time.
const FRESH_FOR: Millis = 5_000;
/// An older check is not used at all.
const VALID_FOR: Millis = 15_000;

pub struct Readiness(Vec<ClusterReadiness>);

struct ClusterReadiness {
    name: String,
    is_fresh: bool,
    is_ready: bool,
    causes: Vec<String>,
}

impl Readiness {
    /// Also has the checks of these clusters kept up to date for a while.
    pub fn probe(clusters: &[String]) -> Self {
        Self(clusters.iter().map(|name| ClusterReadiness::probe(name)).collect())
    }

    pub fn is_fresh(&self) -> bool {
        self.0.iter().all(|cluster| cluster.is_fresh)
    }

    pub fn is_ready(&self) -> bool {
        self.0.iter().all(|cluster| cluster.is_ready)
    }

    pub fn json(&self) -> String {
        let clusters: Vec<_> = self.0.iter().map(ClusterReadiness::json).collect();
        format!("{{\"ready\":{},\"clusters\":{{{}}}}}\n", self.is_ready(), clusters.join(","))
    }
}

impl ClusterReadiness {
    fn json(&self) -> String {
        let name = quote_json(self.name.as_bytes());
        let causes: Vec<_> = self.causes.iter().map(|it| quote_json(it.as_bytes())).collect();
        format!("{name}:{{\"ready\":{},\"causes\":[{}]}}", self.is_ready, causes.join(","))
    }

    fn probe(name: &str) -> Self {
        let unready = |is_fresh, cause: &str| Self {
            name: name.into(),
            is_fresh,
            is_ready: false,
            causes: vec![cause.into()],
        };
        let Some(report) = check::report_of(name) else {
            return unready(true, "there is no such cluster");
        };
        let now = clock::monotonic();
        report.note_probe(now);
        let Findings { checked_at, is_ready, problems, .. } = report.read();
        match checked_at.map(|time| now.saturating_sub(time)) {
            Some(age @ ..VALID_FOR) => {
                Self { name: name.into(), is_fresh: age < FRESH_FOR, is_ready, causes: problems }
            }
            _ => unready(false, "the check has not ended yet"),
        }
    }
}
