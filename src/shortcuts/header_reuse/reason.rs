//! Why a compile reuses no headers, or fewer than it might.

use bstr::BString;
use serde::{Deserialize, Serialize};

/// In these texts, "it" is the compile and "they" are the preamble's headers.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
pub enum Reason {
    /// A setting or an option turns header reuse off.
    #[error("{0}")]
    Off(String),
    #[error("unused macros are warned of")]
    WarnsOfUnusedMacros,
    #[error("the source does not open with an #include")]
    NoPreamble,
    #[error("its headers are new, or were just edited")]
    NotWorthIt,
    #[error("another job is precompiling them")]
    Busy,
    #[error("the cache has no room for more precompiled headers")]
    NoRoom,
    #[error("they could not be precompiled")]
    PrecompileFailed,
    #[error("up to {end}, {reason}")]
    UpTo { end: String, reason: Box<Reason> },

    #[error("clang says \"{0}\"")]
    Diagnostic(BString),
    #[error("{0}")]
    Uncacheable(String),
    #[error("clang's output is not understood")]
    UnreadableOutput,
    #[error("clang reads the source's first lines otherwise")]
    NotConfirmed,
    #[error("a precompiled header would forget the pragma at {0}")]
    ForgottenPragma(String),
    #[error("the pragma at {0} is left open")]
    OpenPragma(String),
    #[error("{0} has no include guard around it")]
    NoGuard(String),
    #[error("they redefine {0}, which an option sets")]
    RedefinedOption(BString),
    #[error("{file} uses {feature}")]
    Uses { file: String, feature: String },
    #[error("they ask for source locations, and a precompiled header would spell {0} otherwise")]
    SourceLocation(BString),
    #[error("they do not compile on their own")]
    NotSelfContained,
    #[error("precompiling them changes what they define: {0}")]
    ChangedDefinition(String),
    #[error("precompiling them changes their warnings")]
    ChangedWarnings,
    #[error("they leave {0} pushed")]
    LeftPushed(BString),

    #[error("it failed with them")]
    CompileFailed,
    #[error("it calls {0}, which may be for the host alone")]
    UndefinedFunction(BString),
    #[error("it has a lambda or an unnamed type that may get another number, in {0}")]
    Renumbered(BString),
    #[error("the host may not register the device variable {0} as it should")]
    Unregistered(BString),
    #[error("{0} may be initialized in another order")]
    InitializerOrder(BString),
    #[error("its code holds the path of {0}")]
    PathInCode(BString),
    #[error("its messages would name other places")]
    OtherMessages,
    #[error("clang did not read {0}")]
    NotRead(String),
    #[error("it may pop {0}, which they pushed")]
    PopsMacro(BString),
    #[error("clang would spell {0} otherwise")]
    OtherSpelling(String),
    #[error("when it was last tried, {0}")]
    Lately(String),
    /// The PCH has this many bytes.
    #[error("the cache's disk has no room for them")]
    FullDisk(u64),
    #[error("code starts at {0}")]
    Code(String),
    #[error("the directive at {0} cannot be precompiled")]
    Directive(String),
    #[error("the source opens with more directives than hipdrv follows")]
    TooLong,
    #[error("the source ends")]
    EndOfSource,
    #[error("the headers that follow are new, were just edited, or are too small to pay")]
    RestNotWorthIt,
}
