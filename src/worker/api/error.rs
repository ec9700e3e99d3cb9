/// Why a test function failed. Make one from a string to fail a test with a message of your own.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call into the collective library failed. The test fails even if this is ignored.
    #[error("{call} returned {code}: {message}")]
    Library { call: String, code: i32, message: String },
    /// A call into the GPU runtime failed. The test fails even if this is ignored.
    #[error("{call} returned {code}: {message}")]
    Runtime { call: String, code: i32, message: String },
    /// The arguments were refused before the library was called. The communicator still works.
    #[error("{0}")]
    Arguments(String),
    /// Another rank failed or hung.
    #[error("cancelled")]
    Cancelled,
    /// The test cannot run here, for this reason. Every rank must return it at the same point.
    #[error("skipped: {0}")]
    Skipped(String),
    /// The test's own verdict.
    #[error("{0}")]
    Failed(String),
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Failed(message)
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::Failed(message.to_owned())
    }
}
