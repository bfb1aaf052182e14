//! The module inside real nginx. One binary, so that the tests share one Kafka.

mod bad_input;
mod compression;
mod configuration;
mod connections;
mod examples;
mod fairness;
mod footprint;
mod formats;
mod kafka_topic;
mod lifecycle;
mod outage;
mod placement;
mod scene;
mod three_brokers;
mod topics;
