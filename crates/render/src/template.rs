//! Text with `$variables`, in nginx's syntax.

use crate::Variables;
use crate::output::{Literal, Output};

/// Alternating constant text and variables.
#[derive(Clone)]
pub struct Template<V> {
    /// Each variable comes with the text before it.
    pub(crate) parts: Vec<(Literal, V)>,
    pub(crate) end: Literal,
}

/// nginx reads `$1st` differently in its two template languages.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// `log_format` reads the variable `1st`.
    LogFormat,
    /// Every other directive reads the capture `1`, then `st`.
    Script,
}

/// What a name after `$` stands for.
pub enum Resolved<V> {
    Variable(V),
    /// It becomes part of the template's own text.
    Constant(Vec<u8>),
}

impl<V: Copy> Template<V> {
    /// Joins `strings`; a variable's name ends with its string. `resolve` is given each name.
    pub fn parse(
        strings: &[&[u8]],
        syntax: Syntax,
        mut resolve: impl FnMut(&[u8]) -> Result<V, String>,
    ) -> Result<Self, String> {
        Self::parse_with_constants(strings, syntax, |name| resolve(name).map(Resolved::Variable))
    }

    /// Does as [`parse`](Self::parse), where some names have their values already.
    pub fn parse_with_constants(
        strings: &[&[u8]],
        syntax: Syntax,
        mut resolve: impl FnMut(&[u8]) -> Result<Resolved<V>, String>,
    ) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut text = Vec::new();
        for &string in strings {
            let mut rest = string;
            while let Some(dollar) = rest.iter().position(|&byte| byte == b'$') {
                text.extend_from_slice(&rest[..dollar]);
                let (name, after) = split_name(&rest[dollar + 1..], syntax).ok_or_else(|| {
                    let string = string.escape_ascii();
                    format!("invalid variable in \"{string}\", expected $name or ${{name}}")
                })?;
                match resolve(name)? {
                    Resolved::Constant(value) => text.extend(value),
                    Resolved::Variable(variable) => {
                        parts.push((Literal::new(&text), variable));
                        text.clear();
                    }
                }
                rest = after;
            }
            text.extend_from_slice(rest);
        }
        Ok(Self { parts, end: Literal::new(&text) })
    }

    pub fn of_text(text: &[u8]) -> Self {
        Self { parts: Vec::new(), end: Literal::new(text) }
    }

    pub fn of_variable(variable: V) -> Self {
        Self { parts: vec![(Literal::new(&[]), variable)], end: Literal::new(&[]) }
    }

    /// Returns the text, when there is no variable in it.
    pub fn as_literal(&self) -> Option<&[u8]> {
        self.parts.is_empty().then(|| self.end.bytes())
    }

    /// Returns the text with `stand_in` for each variable, to check the constant parts in advance.
    pub fn with_variables_as(&self, stand_in: &[u8]) -> Vec<u8> {
        let texts = self.parts.iter().map(|(before, _)| before).chain([&self.end]);
        texts.map(Literal::bytes).collect::<Vec<_>>().join(stand_in)
    }

    /// Writes the value unescaped and returns its length. A variable that is not set is empty.
    pub fn render(&self, variables: &impl Variables<V>, buffer: &mut [u8]) -> Option<usize> {
        Output::fill(buffer, |out| self.try_for_each_piece(variables, |piece| out.put(piece)))
    }

    /// Returns as much of the value as fits in `buffer`.
    pub fn prefix<'a>(&self, variables: &impl Variables<V>, buffer: &'a mut [u8]) -> &'a [u8] {
        let limit = buffer.len();
        let len = Output::fill(buffer, |out| self.put_prefix(variables, limit, None, out));
        &buffer[..len.unwrap_or(0)]
    }

    /// By nginx's rule for conditions, anything but the empty string and `0` is true.
    pub fn is_true(&self, variables: &impl Variables<V>) -> bool {
        !matches!(self.prefix(variables, &mut [0; 2]), b"" | b"0")
    }

    /// Returns the variable, when there is nothing else.
    pub(crate) fn as_variable(&self) -> Option<V> {
        match (&self.parts[..], self.end.bytes()) {
            ([(before, variable)], b"") if before.bytes().is_empty() => Some(*variable),
            _ => None,
        }
    }

    /// Writes at most `limit` bytes, and none from the first `stop` on.
    pub(crate) fn put_prefix(
        &self,
        variables: &impl Variables<V>,
        mut limit: usize,
        stop: Option<u8>,
        out: &mut Output,
    ) -> Option<()> {
        self.try_for_each_piece(variables, |piece| {
            let piece = &piece[..piece.len().min(limit)];
            let end = stop.and_then(|stop| piece.iter().position(|&byte| byte == stop));
            limit = if end.is_some() { 0 } else { limit - piece.len() };
            out.put(&piece[..end.unwrap_or(piece.len())])
        })
    }

    pub(crate) fn try_for_each_piece(
        &self,
        variables: &impl Variables<V>,
        mut visit: impl FnMut(&[u8]) -> Option<()>,
    ) -> Option<()> {
        let [mut scratch, mut digits] = [[0; _]; 2];
        let mut visit = |piece: &[u8]| if piece.is_empty() { Some(()) } else { visit(piece) };
        for (before, variable) in &self.parts {
            visit(before.bytes())?;
            visit(variables.get(*variable, &mut scratch).text(&mut digits).unwrap_or_default())?;
        }
        visit(self.end.bytes())
    }
}

/// Splits what follows a `$` into the variable's name and the rest.
fn split_name(text: &[u8], syntax: Syntax) -> Option<(&[u8], &[u8])> {
    if syntax == Syntax::Script && matches!(text.first(), Some(b'1'..=b'9')) {
        return Some(text.split_at(1));
    }
    let braced = text.strip_prefix(b"{");
    let text = braced.unwrap_or(text);
    let len = text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
    let (name, rest) = text.split_at(len);
    let rest = if braced.is_some() { rest.strip_prefix(b"}")? } else { rest };
    (len > 0).then_some((name, rest))
}
