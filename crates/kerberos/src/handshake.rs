//! One login's messages: a security context first, and then the choice of no security layer.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use crate::library::{Buffer, Handle, Library, Oid, OidSet, Store};
use crate::{Kerberos, error};

const COMPLETE: u32 = 0;
const CONTINUE_NEEDED: u32 = 1;
const INITIATE: c_int = 1;
const GSS_CODE: c_int = 1;
const MECHANISM_CODE: c_int = 2;
/// The broker proves itself too.
const MUTUAL: u32 = 2;
const SEQUENCE: u32 = 8;
const INTEGRITY: u32 = 32;
/// Kafka has none of SASL's layers, and leaves secrecy to TLS.
const NO_SECURITY_LAYER: u8 = 1;

/// It stays on the thread that made it.
pub struct Handshake {
    library: &'static Library,
    credential: Handle,
    target: Handle,
    context: Handle,
    is_established: bool,
}

pub struct Message {
    pub bytes: Vec<u8>,
    /// The broker has proved itself, and has only its verdict left to give.
    pub is_last: bool,
}

impl Kerberos {
    /// Prepares a login to the broker at `host`, with the ticket that is in the cache.
    pub fn handshake(&self, host: &str) -> Result<Handshake, String> {
        let gss = self.library;
        let mut this = Handshake {
            library: gss,
            credential: null_mut(),
            target: null_mut(),
            context: null_mut(),
            is_established: false,
        };
        let name = format!("{}@{}", self.service, host.trim_end_matches('.'));
        let name = Buffer::borrowing(name.as_bytes());
        let entry = [c"ccache".as_ptr(), self.cache.as_ptr()];
        let store = Store { count: 1, elements: &entry };
        let mechanisms = OidSet { count: 1, elements: &Oid::KERBEROS };
        let mut minor = 0;
        // SAFETY: all that is pointed to outlives the calls, and `drop` releases their results.
        let major = unsafe {
            match (gss.gss_import_name)(
                &mut minor,
                &name,
                &Oid::HOST_BASED_SERVICE,
                &mut this.target,
            ) {
                COMPLETE => (gss.gss_acquire_cred_from)(
                    &mut minor,
                    null_mut(),
                    0,
                    &mechanisms,
                    INITIATE,
                    &store,
                    &mut this.credential,
                    null_mut(),
                    null_mut(),
                ),
                failure => failure,
            }
        };
        this.check(major, minor)?;
        Ok(this)
    }
}

impl Handshake {
    /// Returns what to say to the broker's `challenge`, which is empty at first. That first call
    /// may ask the KDC for the broker's ticket.
    pub fn answer(&mut self, challenge: &[u8]) -> Result<Message, String> {
        if self.is_established {
            self.decline_layers(challenge).map(|bytes| Message { bytes, is_last: true })
        } else {
            self.establish(challenge).map(|bytes| Message { bytes, is_last: false })
        }
    }

    fn establish(&mut self, challenge: &[u8]) -> Result<Vec<u8>, String> {
        let gss = self.library;
        let input = Buffer::borrowing(challenge);
        let mut minor = 0;
        let mut flags = 0;
        // SAFETY: the handles are valid, the context being null at first, and the call fills `output`.
        let (major, token) = unsafe {
            gss.output(|output| {
                (gss.gss_init_sec_context)(
                    &mut minor,
                    self.credential,
                    &mut self.context,
                    self.target,
                    &Oid::KERBEROS,
                    MUTUAL | SEQUENCE | INTEGRITY,
                    0,
                    null_mut(),
                    &input,
                    null_mut(),
                    output,
                    &mut flags,
                    null_mut(),
                )
            })
        };
        if major != CONTINUE_NEEDED {
            self.check(major, minor)?;
            if flags & MUTUAL == 0 {
                return Err("the broker has not proved who it is".into());
            }
            self.is_established = true;
        }
        Ok(token)
    }

    fn decline_layers(&mut self, challenge: &[u8]) -> Result<Vec<u8>, String> {
        let gss = self.library;
        let input = Buffer::borrowing(challenge);
        let mut minor = 0;
        // SAFETY: the context is established, and the call fills `output`.
        let (major, offer) = unsafe {
            gss.output(|output| {
                (gss.gss_unwrap)(&mut minor, self.context, &input, output, null_mut(), null_mut())
            })
        };
        self.check(major, minor)?;
        // The other three bytes are the size of a layer's buffer.
        if !matches!(offer[..], [layers, _, _, _] if layers & NO_SECURITY_LAYER != 0) {
            return Err("the broker insists on a security layer of SASL's".into());
        }
        let choice = [NO_SECURITY_LAYER, 0, 0, 0];
        let input = Buffer::borrowing(&choice);
        // SAFETY: as above.
        let (major, reply) = unsafe {
            gss.output(|output| {
                (gss.gss_wrap)(&mut minor, self.context, 0, 0, &input, null_mut(), output)
            })
        };
        self.check(major, minor).map(|()| reply)
    }

    fn check(&self, major: u32, minor: u32) -> Result<(), String> {
        if major == COMPLETE {
            return Ok(());
        }
        let gss = self.library;
        // Kerberos's own codes are negative, and say more than the general one.
        let is_specific = minor.cast_signed() < 0;
        let (status, kind) = if is_specific { (minor, MECHANISM_CODE) } else { (major, GSS_CODE) };
        // SAFETY: the call fills `output`.
        let (_, words) = unsafe {
            gss.output(|output| {
                (gss.gss_display_status)(&mut 0, status, kind, null(), &mut 0, output)
            })
        };
        Err(error::explain(minor.cast_signed(), &String::from_utf8_lossy(&words)))
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and each function passes over one that is null.
        unsafe {
            (self.library.gss_delete_sec_context)(&mut 0, &mut self.context, null_mut());
            (self.library.gss_release_cred)(&mut 0, &mut self.credential);
            (self.library.gss_release_name)(&mut 0, &mut self.target);
        }
    }
}
