//! Secrets that remember their files, so that a worker can read them again.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use ngx_kafka_client::Credential;

use super::secrets;
use crate::nginx::tls::{self, Pem};

/// Certificates that were written more recently than this may have more to follow.
const SETTLING: Duration = Duration::from_secs(1);

/// Files that belong together, with what they held.
pub trait Files: Clone + PartialEq + Send + Sync + 'static {
    /// This blocks. An error leaves all of them as they were.
    fn read_again(&self) -> Result<Self, String>;
}

/// What one kind of file holds.
pub trait Contents: Clone {
    fn read(path: &Path) -> Result<Self, String>;
}

/// A value from the configuration itself, or from a file.
#[derive(Clone, Default, PartialEq)]
pub struct Loaded<T> {
    value: T,
    path: Option<PathBuf>,
}

#[derive(Clone, Default, PartialEq)]
pub struct PasswordFiles {
    pub user: Loaded<String>,
    pub password: Loaded<String>,
}

#[derive(Clone, Default, PartialEq)]
pub struct TlsFiles {
    /// Its certificates, key and passwords are not set.
    pub rules: tls::Settings,
    pub trusted: Option<Loaded<Pem>>,
    pub certificate: Option<Loaded<Pem>>,
    pub key: Option<Loaded<Pem>>,
    pub passwords: Option<Loaded<Vec<String>>>,
}

impl<T: Contents> Loaded<T> {
    pub fn fixed(value: T) -> Self {
        Self { value, path: None }
    }

    pub fn read(path: PathBuf) -> Result<Self, String> {
        Ok(Self::from_file(T::read(&path)?, path))
    }

    /// Anything but a regular file, such as a pipe, can be read only once.
    pub fn from_file(value: T, path: PathBuf) -> Self {
        Self { value, path: Some(path).filter(|path| path.is_file()) }
    }

    pub fn value(&self) -> &T {
        &self.value
    }

    /// A file that only the master may read keeps its value until the next reload.
    fn read_again(&self) -> Result<Self, String> {
        let is_forbidden =
            |path| File::open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        match &self.path {
            Some(path) if !is_forbidden(path) => {
                Ok(Self { value: T::read(path)?, path: Some(path.clone()) })
            }
            _ => Ok(self.clone()),
        }
    }
}

impl Loaded<String> {
    pub fn warning_of_spaces(&self) -> Option<String> {
        secrets::warning_of_spaces(self.path.as_ref()?, &self.value)
    }
}

impl Contents for String {
    fn read(path: &Path) -> Result<Self, String> {
        secrets::read_line(path)
    }
}

impl Contents for Vec<String> {
    fn read(path: &Path) -> Result<Self, String> {
        secrets::read_passwords(path)
    }
}

impl Contents for Pem {
    fn read(path: &Path) -> Result<Self, String> {
        secrets::read_pem(path)
    }
}

impl PasswordFiles {
    pub fn can_change(&self) -> bool {
        self.user.path.is_some() || self.password.path.is_some()
    }

    pub fn credential(&self) -> Credential {
        Credential { user: self.user.value.clone(), secret: self.password.value.as_str().into() }
    }
}

impl Files for PasswordFiles {
    fn read_again(&self) -> Result<Self, String> {
        Ok(Self { user: self.user.read_again()?, password: self.password.read_again()? })
    }
}

impl TlsFiles {
    pub fn can_change(&self) -> bool {
        self.paths().next().is_some()
    }

    pub fn context(&self) -> Result<Rc<tls::Context>, String> {
        let identity = match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Some((certificate.value.clone(), key.value.clone())),
            (Some(_), None) => {
                return Err("\"ssl_certificate\" needs \"ssl_certificate_key\"".into());
            }
            (None, Some(_)) => {
                return Err("\"ssl_certificate_key\" needs \"ssl_certificate\"".into());
            }
            (None, None) => None,
        };
        let settings = tls::Settings {
            trusted: self.trusted.as_ref().map(|trusted| trusted.value.clone()),
            identity,
            passwords: self.passwords.as_ref().map_or(Vec::new(), |all| all.value.clone()),
            ..self.rules.clone()
        };
        tls::Context::new(&settings).map(Rc::new)
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let pems = [&self.trusted, &self.certificate, &self.key].into_iter().flatten();
        pems.flat_map(|pem| &pem.path).chain(self.passwords.iter().flat_map(|all| &all.path))
    }
}

impl Files for TlsFiles {
    fn read_again(&self) -> Result<Self, String> {
        let again = |pem: &Option<Loaded<Pem>>| pem.as_ref().map(Loaded::read_again).transpose();
        let read = || {
            Ok(Self {
                rules: self.rules.clone(),
                trusted: again(&self.trusted)?,
                certificate: again(&self.certificate)?,
                key: again(&self.key)?,
                passwords: self.passwords.as_ref().map(Loaded::read_again).transpose()?,
            })
        };
        let result = read();
        // A chain that is cut between two certificates looks whole.
        if self.paths().any(|path| is_being_written(path)) { Ok(self.clone()) } else { result }
    }
}

fn is_being_written(path: &Path) -> bool {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < SETTLING))
}
