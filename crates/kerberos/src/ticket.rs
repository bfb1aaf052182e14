//! Gets the ticket-granting ticket with a keytab.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::time::Duration;

use crate::library::{Handle, Library, Times, text};
use crate::{Kerberos, error};

/// What one request holds. Each handle is null until it has been made.
struct Request {
    library: &'static Library,
    context: Handle,
    principal: Handle,
    keytab: Handle,
    cache: Handle,
    options: Handle,
    exchange: Handle,
}

impl Kerberos {
    /// Asks the KDC for a new ticket, and returns how long that lasts. The old one stays in the
    /// cache unless this succeeds.
    pub fn renew_ticket(&self) -> Result<Duration, String> {
        // The library would report a keytab that it cannot read as one without the key.
        let path = OsStr::from_bytes(&self.keytab.as_bytes()["FILE:".len()..]);
        File::open(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let mut request = Request {
            library: self.library,
            context: null_mut(),
            principal: null_mut(),
            keytab: null_mut(),
            cache: null_mut(),
            options: null_mut(),
            exchange: null_mut(),
        };
        let times = request.run(self).map_err(|code| request.explain(code))?;
        Ok(Duration::from_secs(times.end.saturating_sub(times.authenticated).into()))
    }
}

impl Request {
    fn run(&mut self, names: &Kerberos) -> Result<Times, i32> {
        let check = |code| if code == 0 { Ok(()) } else { Err(code) };
        let krb5 = self.library;
        let mut times = Times::default();
        // SAFETY: each handle is made before it is used, and the names are C strings.
        unsafe {
            check((krb5.krb5_init_context)(&mut self.context))?;
            let context = self.context;
            check((krb5.krb5_parse_name)(context, names.principal.as_ptr(), &mut self.principal))?;
            check((krb5.krb5_kt_resolve)(context, names.keytab.as_ptr(), &mut self.keytab))?;
            check((krb5.krb5_cc_resolve)(context, names.cache.as_ptr(), &mut self.cache))?;
            check((krb5.krb5_get_init_creds_opt_alloc)(context, &mut self.options))?;
            check((krb5.krb5_get_init_creds_opt_set_out_ccache)(
                context,
                self.options,
                self.cache,
            ))?;
            let no_prompter = null_mut();
            check((krb5.krb5_init_creds_init)(
                context,
                self.principal,
                no_prompter,
                null_mut(),
                0,
                self.options,
                &mut self.exchange,
            ))?;
            check((krb5.krb5_init_creds_set_keytab)(context, self.exchange, self.keytab))?;
            check((krb5.krb5_init_creds_get)(context, self.exchange))?;
            check((krb5.krb5_init_creds_get_times)(context, self.exchange, &mut times))?;
        }
        Ok(times)
    }

    fn explain(&self, code: i32) -> String {
        // SAFETY: these take a null context too, and the message is copied before it is freed.
        let words = unsafe {
            let message = (self.library.krb5_get_error_message)(self.context, code);
            let words = text(message);
            (self.library.krb5_free_error_message)(self.context, message);
            words
        };
        error::explain(code, &words)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let krb5 = self.library;
        let context = self.context;
        // SAFETY: each handle that is not null is ours, and goes before those that it was made from.
        unsafe {
            if !self.exchange.is_null() {
                (krb5.krb5_init_creds_free)(context, self.exchange);
            }
            if !self.options.is_null() {
                (krb5.krb5_get_init_creds_opt_free)(context, self.options);
            }
            if !self.cache.is_null() {
                (krb5.krb5_cc_close)(context, self.cache);
            }
            if !self.keytab.is_null() {
                (krb5.krb5_kt_close)(context, self.keytab);
            }
            if !self.principal.is_null() {
                (krb5.krb5_free_principal)(context, self.principal);
            }
            if !context.is_null() {
                (krb5.krb5_free_context)(context);
            }
        }
    }
}
