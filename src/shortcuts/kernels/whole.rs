//! Why a module's code is not generated kernel by kernel.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::formats::FormatError;

/// A reason to keep a module whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Whole {
    #[error("it has too little code to gain from that")]
    Small,
    #[error("the option '{0}' is not known to act on one function at a time")]
    Option(BString),
    #[error("with this clang and these options, a trial did not give clang's bytes")]
    Unconfirmed,
    #[error("the back end printed a message")]
    Messages,
    #[error("the code generator was killed")]
    Killed,
    #[error("when it was last tried, {0}")]
    Lately(String),
    #[error("its inputs are not all bitcode for one module")]
    Inputs,
    #[error("{0}")]
    Unreadable(String),
    #[error("its metadata '{0}' describes the module as a whole")]
    Metadata(BString),
    #[error("the assembly in '{0}' is more than plain instructions")]
    Assembly(BString),
    #[error("its functions differ in their floating-point options")]
    MixedFloatOptions,
    #[error("'{0}' is a kind of symbol that is not known to be safe")]
    UnusualSymbol(BString),
    #[error("'{0}' is not defined in it")]
    Undefined(BString),
    #[error("'{0}' calls through a pointer")]
    IndirectCall(BString),
    #[error("the address of the function '{0}' is taken")]
    AddressTaken(BString),
    #[error("'{0}' is recursive")]
    Recursion(BString),
    #[error("the shared memory '{0}' is used outside a kernel")]
    SharedMemory(BString),
    #[error("'{0}' makes the code generator carry state from one function to the next")]
    Intrinsic(BString),
    #[error("the code generator made something unexpected of '{0}'")]
    Unexpected(BString),
    #[error("it is not optimized")]
    Unoptimized,
    #[error("its IR does not show whether '{0}' is used")]
    HiddenUse(BString),
}

impl Whole {
    pub fn unexpected(name: impl AsRef<[u8]>) -> Self {
        Self::Unexpected(name.as_ref().into())
    }
}

impl From<FormatError> for Whole {
    fn from(error: FormatError) -> Self {
        match error {
            FormatError::Malformed(cause) | FormatError::Unsupported { what: cause, .. } => {
                Self::Unreadable(cause)
            }
        }
    }
}
