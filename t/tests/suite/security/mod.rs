//! TLS, SASL and the files that hold their secrets.

mod aws;
mod azure_and_google;
mod delegation;
mod kerberos;
mod login_settings;
mod oauth;
mod rotation;
mod sasl;
mod secret_files;
mod tls;
mod vendors;
