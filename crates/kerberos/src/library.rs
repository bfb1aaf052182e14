//! The functions of MIT Kerberos that are used, as its headers declare them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

/// It brings `libkrb5` along.
const FILE: &CStr = c"libgssapi_krb5.so.2";

/// Any of the library's opaque types.
pub type Handle = *mut c_void;

/// `gss_buffer_desc`
#[repr(C)]
pub struct Buffer {
    pub length: usize,
    pub value: *mut c_void,
}

/// `gss_OID_desc`
#[repr(C)]
pub struct Oid {
    length: u32,
    elements: *const u8,
}

/// `gss_OID_set_desc`
#[repr(C)]
pub struct OidSet {
    pub count: usize,
    pub elements: *const Oid,
}

/// `gss_key_value_set_desc`, whose elements are a key and a value each.
#[repr(C)]
pub struct Store {
    pub count: u32,
    pub elements: *const [*const c_char; 2],
}

/// `krb5_ticket_times`, in seconds on the KDC's clock.
#[derive(Default)]
#[repr(C)]
pub struct Times {
    pub authenticated: u32,
    start: u32,
    pub end: u32,
    renewable_until: u32,
}

macro_rules! library {
    ($(fn $name:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Library {
            /// # Safety
            ///
            /// `handle` is MIT's library, which stays loaded.
            unsafe fn bind(handle: Handle) -> Result<Self, String> {
                Ok(Self {
                    // SAFETY: the symbol is not null, and the library defines it with this type.
                    $($name: unsafe {
                        let symbol = find(handle, concat!(stringify!($name), "\0"))?;
                        std::mem::transmute::<Handle, unsafe extern "C" fn($($argument),*) $(-> $result)?>(symbol)
                    },)*
                })
            }
        }
    };
}

library! {
    fn krb5_init_context(*mut Handle) -> i32;
    fn krb5_free_context(Handle);
    fn krb5_get_error_message(Handle, i32) -> *const c_char;
    fn krb5_free_error_message(Handle, *const c_char);
    fn krb5_parse_name(Handle, *const c_char, *mut Handle) -> i32;
    fn krb5_free_principal(Handle, Handle);
    fn krb5_kt_resolve(Handle, *const c_char, *mut Handle) -> i32;
    fn krb5_kt_close(Handle, Handle) -> i32;
    fn krb5_cc_resolve(Handle, *const c_char, *mut Handle) -> i32;
    fn krb5_cc_close(Handle, Handle) -> i32;
    fn krb5_get_init_creds_opt_alloc(Handle, *mut Handle) -> i32;
    fn krb5_get_init_creds_opt_set_out_ccache(Handle, Handle, Handle) -> i32;
    fn krb5_get_init_creds_opt_free(Handle, Handle);
    fn krb5_init_creds_init(Handle, Handle, Handle, Handle, i32, Handle, *mut Handle) -> i32;
    fn krb5_init_creds_set_keytab(Handle, Handle, Handle) -> i32;
    fn krb5_init_creds_get(Handle, Handle) -> i32;
    fn krb5_init_creds_get_times(Handle, Handle, *mut Times) -> i32;
    fn krb5_init_creds_free(Handle, Handle);

    fn gss_import_name(*mut u32, *const Buffer, *const Oid, *mut Handle) -> u32;
    fn gss_release_name(*mut u32, *mut Handle) -> u32;
    fn gss_acquire_cred_from(
        *mut u32, Handle, u32, *const OidSet, c_int, *const Store, *mut Handle, Handle, Handle,
    ) -> u32;
    fn gss_release_cred(*mut u32, *mut Handle) -> u32;
    fn gss_init_sec_context(
        *mut u32, Handle, *mut Handle, Handle, *const Oid, u32, u32, Handle, *const Buffer, Handle,
        *mut Buffer, *mut u32, Handle,
    ) -> u32;
    fn gss_delete_sec_context(*mut u32, *mut Handle, *mut Buffer) -> u32;
    fn gss_unwrap(*mut u32, Handle, *const Buffer, *mut Buffer, Handle, Handle) -> u32;
    fn gss_wrap(*mut u32, Handle, c_int, u32, *const Buffer, Handle, *mut Buffer) -> u32;
    fn gss_display_status(*mut u32, u32, c_int, *const Oid, *mut u32, *mut Buffer) -> u32;
    fn gss_release_buffer(*mut u32, *mut Buffer) -> u32;
}

impl Library {
    /// A failure is not remembered, so that a reload finds a library that was installed since.
    pub fn get() -> Result<&'static Self, String> {
        static LOADED: OnceLock<Library> = OnceLock::new();
        if let Some(library) = LOADED.get() {
            return Ok(library);
        }
        // SAFETY: the name is that of MIT's library, and the handle is checked and never closed.
        let library = unsafe {
            let handle = libc::dlopen(FILE.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if handle.is_null() {
                return Err(format!(
                    "cannot load MIT Kerberos ({}): install libgssapi-krb5-2, or krb5-libs",
                    text(libc::dlerror())
                ));
            }
            Self::bind(handle)?
        };
        Ok(LOADED.get_or_init(|| library))
    }

    /// Returns the bytes of the buffer that `call` has the library fill, with the call's result.
    ///
    /// # Safety
    ///
    /// `call` leaves the buffer empty, or as one that the library has allocated.
    pub unsafe fn output(&self, call: impl FnOnce(*mut Buffer) -> u32) -> (u32, Vec<u8>) {
        let mut buffer = Buffer { length: 0, value: ptr::null_mut() };
        let major = call(&mut buffer);
        if buffer.value.is_null() {
            return (major, Vec::new());
        }
        // SAFETY: by the caller's promise, the buffer has that length and is ours to release.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.value.cast(), buffer.length).to_vec();
            (self.gss_release_buffer)(&mut 0, &mut buffer);
            (major, bytes)
        }
    }
}

impl Buffer {
    /// The library only reads it, and must do so while `bytes` lives.
    pub fn borrowing(bytes: &[u8]) -> Self {
        Self { length: bytes.len(), value: bytes.as_ptr().cast_mut().cast() }
    }
}

impl Oid {
    /// 1.2.840.113554.1.2.2
    pub const KERBEROS: Self = Self::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
    /// 1.2.840.113554.1.2.1.4, for names such as `kafka@host`.
    pub const HOST_BASED_SERVICE: Self = Self::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04");

    const fn new(encoded: &'static [u8]) -> Self {
        Self { length: encoded.len() as u32, elements: encoded.as_ptr() }
    }
}

/// # Safety
///
/// `handle` is an open library, and `name` ends with a NUL.
unsafe fn find(handle: Handle, name: &str) -> Result<Handle, String> {
    // SAFETY: by the caller's promise.
    let symbol = unsafe { libc::dlsym(handle, name.as_ptr().cast()) };
    if symbol.is_null() {
        let name = name.trim_end_matches('\0');
        return Err(format!("{FILE:?} lacks {name}: it needs MIT Kerberos 1.11 or later"));
    }
    Ok(symbol)
}

/// # Safety
///
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}
