//! FlatBuffers: how a module includes its schema, and the one way in which bytes are verified.
//!
//! A schema is `schemas/NAME.fbs`, with no namespace. `engine/generate-schemas` writes its code to
//! `src/generated/`, which is checked in.

use flatbuffers::{Follow, InvalidFlatbuffer, Verifiable, VerifierOptions};

/// Declares the module `fb`, which holds the code generated from `schemas/NAME.fbs`.
#[macro_export]
macro_rules! schema {
    ($name:literal) => {
        #[allow(warnings, unsafe_code, unused, missing_docs, unreachable_pub)]
        #[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
        pub(crate) mod fb {
            include!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/src/generated/",
                $name,
                "_generated.rs"
            ));
        }
    };
}

/// Why bytes from a peer or a disk can't be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// They are not a FlatBuffer of the expected schema.
    #[error("malformed message: {0}")]
    Malformed(#[from] InvalidFlatbuffer),
    /// They fit the schema, but the named part makes no sense.
    #[error("malformed message: bad {0}")]
    Invalid(&'static str),
    /// A later release wrote them.
    #[error(
        "the metadata has format version {found}, but this build reads only up to {known}: \
         run a newer Skidway"
    )]
    Newer {
        /// Their version.
        found: u32,
        /// Ours.
        known: u32,
    },
}

/// The root table of `bytes`, once every offset in them is checked.
pub fn verify<'a, T>(bytes: &'a [u8]) -> Result<T::Inner, InvalidFlatbuffer>
where
    T: Follow<'a> + Verifiable + 'a,
{
    // Offsets may alias, so a few bytes could stand for gigabytes. Tying the limits to the length
    // keeps what is decoded in proportion to what was received. Tables share vtables, which count
    // once for each, hence the factor.
    let options = VerifierOptions {
        max_depth: 8,
        max_tables: bytes.len() / 4,
        max_apparent_size: bytes.len().saturating_mul(8),
        ignore_missing_null_terminator: false,
    };
    flatbuffers::root_with_opts::<T>(&options, bytes)
}
