//! A source of credentials, and the steps of a fetch.

use std::path::PathBuf;

use ngx_kafka_client::{Credential, Millis, Secret};

use crate::http::{Request, Response, Url};

pub trait Source {
    /// Starts a fetch. `wall` is the time in milliseconds since the Unix epoch.
    fn fetch(&self, wall: Millis) -> Step<Grant>;

    /// Returns every address that a fetch may ask.
    fn endpoints(&self) -> Vec<&Url>;
}

/// What a fetch needs next. If the caller cannot provide it, the fetch has failed.
pub enum Step<T> {
    /// The cluster's user and password, as they are now.
    Password(Next<Credential, T>),
    /// The token in a file that another program keeps fresh.
    Read(PathBuf, Next<Secret, T>),
    Send(Box<Request>, Next<Response, T>),
    Done(Result<T, String>),
}

pub type Next<Input, T> = Box<dyn FnOnce(Input) -> Step<T>>;

/// The result of a fetch.
pub struct Grant {
    /// It counts from the start of the fetch, so a slow answer cannot make it too long.
    pub lifetime: Millis,
    issue: Box<dyn Fn(Millis) -> Credential>,
}

impl Grant {
    /// `issue` is given the wall clock at each login, for tokens that have it in them.
    pub fn new(lifetime: Millis, issue: impl Fn(Millis) -> Credential + 'static) -> Self {
        Self { lifetime, issue: Box::new(issue) }
    }

    pub fn credential(&self, wall: Millis) -> Credential {
        (self.issue)(wall)
    }
}

impl<T: 'static> Step<T> {
    pub(crate) fn read(path: PathBuf, next: impl FnOnce(Secret) -> Self + 'static) -> Self {
        Self::Read(path, Box::new(next))
    }

    /// `read` is given the answer whatever its status. Its error is put after the endpoint's name.
    pub(crate) fn ask(
        request: Request,
        read: impl FnOnce(&Response) -> Result<T, String> + 'static,
    ) -> Self {
        let url = request.url().clone();
        let next = move |response| Self::Done(read(&response).map_err(|why| url.blame(why)));
        Self::Send(Box::new(request), Box::new(next))
    }

    /// Goes on with `rest` once this has succeeded.
    pub(crate) fn then<U: 'static>(self, rest: impl FnOnce(T) -> Step<U> + 'static) -> Step<U> {
        self.chain(Box::new(rest))
    }

    fn chain<U: 'static>(self, rest: Next<T, U>) -> Step<U> {
        match self {
            Self::Password(next) => Step::Password(Box::new(|it| next(it).chain(rest))),
            Self::Read(path, next) => Step::Read(path, Box::new(|it| next(it).chain(rest))),
            Self::Send(request, next) => Step::Send(request, Box::new(|it| next(it).chain(rest))),
            Self::Done(Ok(value)) => rest(value),
            Self::Done(Err(why)) => Step::Done(Err(why)),
        }
    }
}
