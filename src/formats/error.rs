//! Why bytes could not be read. Callers add the file's name.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("{0}\n  help: the file is damaged or cut short; build or fetch it again")]
    Malformed(String),
    /// The bytes may be sound, but are of a kind, version or size that we do not read.
    #[error("{what}\n  help: {help}")]
    Unsupported { what: String, help: &'static str },
}

impl FormatError {
    pub fn malformed(cause: impl Into<String>) -> Self {
        Self::Malformed(cause.into())
    }

    pub fn too_new(what: String) -> Self {
        Self::Unsupported { what, help: "if the file is sound, it needs a newer hipdrv" }
    }
}

impl From<object::Error> for FormatError {
    fn from(error: object::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// Makes a [`FormatError::Malformed`] from the arguments of `format!`.
macro_rules! malformed {
    ($($cause:tt)+) => { $crate::formats::FormatError::Malformed(format!($($cause)+)) };
}

/// Returns such an error unless the condition holds.
macro_rules! ensure_sound {
    ($is_sound:expr, $($cause:tt)+) => {
        if !$is_sound {
            return Err($crate::formats::error::malformed!($($cause)+));
        }
    };
}

pub(super) use {ensure_sound, malformed};
