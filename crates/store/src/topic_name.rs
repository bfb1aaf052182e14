//! What a topic may be called.

pub const MAX_TOPIC_LEN: usize = 249;

/// Kafka's rule for topic names, which is also the error.
pub fn check_topic_name(name: &[u8]) -> Result<(), &'static str> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let is_valid = (1..=MAX_TOPIC_LEN).contains(&name.len())
        && name.iter().all(is_allowed)
        && !matches!(name, b"." | b"..");
    is_valid.then_some(()).ok_or(
        "a topic name has 1 to 249 letters, digits, \".\", \"_\" and \"-\", and is not \".\" or \"..\"",
    )
}
