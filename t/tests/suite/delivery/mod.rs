//! Reaching the brokers, and what their faults may cost.

mod cluster_identity;
mod connections;
mod fairness;
mod filled_batches;
mod hosted;
mod outage;
mod three_brokers;
