//! Starts nginx, Kafka and their stand-ins on loopback, and stops them again.

pub mod callgrind;
pub mod certificates;
pub mod confinement;
pub mod encodings;
pub mod endpoint;
pub mod fake_broker;
pub mod faults;
pub mod http;
pub mod kafka;
pub mod kcat;
pub mod kerberos;
mod listener;
pub mod lua;
pub mod memcheck;
mod nginx;
pub mod origin;
pub mod process;
pub mod proxy;
mod server;
mod status;
mod support;

pub use nginx::{Nginx, Setup, module_under_test, nginx_binary};
pub use server::Server;
pub use status::Status;
pub use support::{Folder, free_port, project_root, unique, wait_for, wait_until};
