//! Reading the configuration.

use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, iter, ptr};

use ngx::core::{NGX_CONF_ERROR, NGX_CONF_OK};
use ngx::ffi::{self, ngx_command_t, ngx_conf_t, ngx_module_t, ngx_str_t};

use super::{OK, guard, log, modules, process};

/// The configuration parser, during a directive or a hook.
pub struct Conf(pub(super) *mut ngx_conf_t);

/// Where a directive stands, for mistakes that show only once everything has been read.
#[derive(Clone)]
pub struct Place {
    file: String,
    line: usize,
}

pub enum ConfError {
    /// It is about the directive being read.
    Here(String),
    At(Place, String),
    /// nginx has already said what is wrong.
    Logged,
}

/// Handlers count their own arguments, since they can say what is expected.
pub enum Syntax {
    Statement,
    Block,
}

type Statement<'a> = &'a mut dyn FnMut(&mut Conf) -> Result<(), ConfError>;

impl Conf {
    /// # Safety
    ///
    /// nginx has passed `parser` to a directive's handler or a hook, which outlives the result.
    pub unsafe fn from_raw(parser: *mut ngx_conf_t) -> Self {
        Self(parser)
    }

    /// Whether no module of the same kind is loaded after this one. Such a module could still
    /// define variables.
    pub fn is_last_of_its_kind(&self, module: &ngx_module_t) -> bool {
        // SAFETY: the parser has its cycle.
        modules::is_last_of_its_kind(unsafe { &*(*self.0).cycle }, module)
    }

    /// Returns the directive's name and its arguments.
    pub fn words(&self) -> Vec<Vec<u8>> {
        // SAFETY: `args` is an array of strings for as long as the parser runs.
        let words = unsafe { (*(*self.0).args).as_slice::<ngx_str_t>() };
        words.iter().map(|word| word.as_bytes().to_vec()).collect()
    }

    pub fn place(&self) -> Place {
        // SAFETY: the parser has a file, or the command line, until the last hook has run.
        let file = unsafe { &*(*self.0).conf_file };
        Place { file: String::from_utf8_lossy(file.file.name.as_bytes()).into(), line: file.line }
    }

    /// Returns `$hostname`.
    pub fn hostname(&self) -> Vec<u8> {
        // SAFETY: the parser has its cycle.
        unsafe { &*(*self.0).cycle }.hostname.as_bytes().to_vec()
    }

    /// Returns false if this configuration has been given the marker before, in whichever block.
    pub fn mark_once(&mut self, marker: &'static u8) -> Result<bool, ConfError> {
        let marker = ptr::from_ref(marker).cast_mut().cast();
        // SAFETY: the parser has its pool. A cleanup without a handler is only an entry in its list.
        unsafe {
            let pool = (*self.0).pool;
            let mut cleanups = iter::successors((*pool).cleanup.as_ref(), |it| it.next.as_ref());
            if cleanups.any(|cleanup| cleanup.data == marker) {
                return Ok(false);
            }
            ffi::ngx_pool_cleanup_add(pool, 0).as_mut().ok_or(ConfError::Logged)?.data = marker;
        }
        Ok(true)
    }

    /// A relative name starts from the main configuration file's folder, as for certificates.
    pub fn file_path(&self, name: &[u8]) -> PathBuf {
        // SAFETY: the parser has its cycle.
        process::file_path_in(unsafe { &*(*self.0).cycle }, name)
    }

    /// Has nginx make a directory for its workers' user, as for its temporary files, and refuse any
    /// other use of it. A relative name starts from nginx's prefix.
    pub fn add_directory(&mut self, name: &[u8]) -> Result<PathBuf, ConfError> {
        // SAFETY: the parser has its cycle and its file. nginx keeps the path and its name, which
        // are in its pool and checked, and tells paths' users apart by `data`.
        unsafe {
            let pool = (*self.0).pool;
            let file = &*(*self.0).conf_file;
            let prefix = (*(*self.0).cycle).prefix;
            let full: PathBuf = [prefix.as_bytes(), name].map(OsStr::from_bytes).iter().collect();
            let full: PathBuf = full.components().collect();
            let name = ngx_str_t::from_bytes(pool, &[full.as_os_str().as_bytes(), b"\0"].concat());
            let mut path =
                ffi::ngx_pcalloc(pool, size_of::<ffi::ngx_path_t>()).cast::<ffi::ngx_path_t>();
            let (Some(name), Some(fields)) = (name, path.as_mut()) else {
                return Err(ConfError::Logged);
            };
            fields.name = ngx_str_t { len: name.len - 1, ..name };
            fields.data = path.cast();
            fields.conf_file = file.file.name.data;
            fields.line = file.line;
            if ffi::ngx_add_path(self.0, &mut path) == OK {
                Ok(full)
            } else {
                Err(ConfError::Logged)
            }
        }
    }

    /// The copy lives as long as the configuration, and has a NUL after it, as nginx's own words do.
    pub(super) fn copy_to_pool(&mut self, text: &[u8]) -> Result<ngx_str_t, ConfError> {
        // SAFETY: the parser has its pool.
        let copy = unsafe { ngx_str_t::from_bytes((*self.0).pool, &[text, b"\0"].concat()) };
        Ok(ngx_str_t { len: text.len(), ..copy.ok_or(ConfError::Logged)? })
    }

    /// Reads the block that the directive opens, with `include` in place.
    pub fn parse_block(
        &mut self,
        mut statement: impl FnMut(&mut Conf) -> Result<(), ConfError>,
    ) -> Result<(), ConfError> {
        let mut statement: Statement = &mut statement;
        // SAFETY: parsing with a copy that has another handler is how nginx reads `map` blocks.
        // `statement` outlives the call, and only `on_statement` reads the pointer to it.
        let result = unsafe {
            let mut block = *self.0;
            block.handler = Some(on_statement);
            block.handler_conf = (&raw mut statement).cast();
            ffi::ngx_conf_parse(&mut block, ptr::null_mut())
        };
        if result == NGX_CONF_OK { Ok(()) } else { Err(ConfError::Logged) }
    }

    pub fn warn(&self, place: &Place, text: &str) {
        self.log(log::WARNING, place, text);
    }

    /// Runs a hook for nginx, logging its error. Returns whether it succeeded.
    pub fn run(&mut self, hook: impl FnOnce(&mut Self) -> Result<(), ConfError>) -> bool {
        let result = guard(Err(ConfError::Logged), || hook(self));
        match &result {
            Err(ConfError::Here(text)) => self.log(log::EMERG, &self.place(), text),
            Err(ConfError::At(place, text)) => self.log(log::EMERG, place, text),
            Err(ConfError::Logged) | Ok(()) => {}
        }
        result.is_ok()
    }

    fn log(&self, level: u32, place: &Place, text: &str) {
        // nginx cuts long lines, and the place must survive that.
        let text: String = text.chars().take(1200).collect();
        // SAFETY: the parser's log is valid while it runs.
        unsafe { log::write_to((*self.0).log, level, &format!("{text} in {place}")) }
    }
}

/// Returns what nginx expects from a directive's handler.
pub fn conf_status(succeeded: bool) -> *mut c_char {
    if succeeded { NGX_CONF_OK } else { NGX_CONF_ERROR }
}

unsafe extern "C" fn on_statement(
    parser: *mut ngx_conf_t,
    command: *mut ngx_command_t,
    statement: *mut c_void,
) -> *mut c_char {
    let mut conf = Conf(parser);
    if let [name, _] = &conf.words()[..]
        && name == b"include"
    {
        // SAFETY: nginx's own handler for these very words.
        return unsafe { ffi::ngx_conf_include(parser, command, statement) };
    }
    // SAFETY: `parse_block` put this pointer there and is still running.
    conf_status(conf.run(unsafe { &mut *statement.cast::<Statement>() }))
}

/// Parses a time in nginx's syntax, where a bare number is seconds.
pub fn parse_millis(text: &[u8]) -> Option<u64> {
    // SAFETY: the call only reads the string.
    unsafe { ffi::ngx_parse_time(&mut borrowed(text)?, 0) }.try_into().ok()
}

/// Parses a size with `k`, `m` or `g`. nginx's parser for sizes knows no `g`; that for offsets
/// does.
pub fn parse_size(text: &[u8]) -> Option<u64> {
    // SAFETY: the call only reads the string.
    unsafe { ffi::ngx_parse_offset(&mut borrowed(text)?) }.try_into().ok()
}

/// The result is for calls that neither keep nor change their string, which must not be empty.
pub(super) fn borrowed(text: &[u8]) -> Option<ngx_str_t> {
    (!text.is_empty()).then(|| ngx_str_t { len: text.len(), data: text.as_ptr().cast_mut() })
}

impl From<String> for ConfError {
    fn from(text: String) -> Self {
        Self::Here(text)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)
    }
}
