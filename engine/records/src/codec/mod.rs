//! The four codecs, behind contexts that are made once and reused. Each is a cargo feature.

// Some shared helpers are unused unless every codec is enabled.
#![cfg_attr(
    not(all(feature = "gzip", feature = "lz4", feature = "snappy", feature = "zstd")),
    allow(unused)
)]

#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "lz4")]
mod lz4;
mod output;
mod pool;
#[cfg(feature = "snappy")]
mod snappy;
#[cfg(feature = "zstd")]
mod zstd;

use self::output::Output;
pub use self::pool::{CodecsGuard, InflationPool, ThreadCodecs};

/// The most that the records of one batch may inflate to.
pub const MAX_INFLATED_SIZE: usize = 64 << 20;

/// Memory is freed once this many regular reviews have found it unused.
const IDLE_REVIEWS: u32 = 10;

/// How the records of a batch are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    #[default]
    None = 0,
    /// With gzip.
    Gzip = 1,
    /// With snappy.
    Snappy = 2,
    /// With LZ4.
    Lz4 = 3,
    /// With Zstandard.
    Zstd = 4,
}

/// A codec and its level. [`From<Codec>`] gives Kafka's default level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// None.
    #[default]
    None,
    /// gzip at `compression.gzip.level`: 1 to 9, or -1 for zlib's default.
    Gzip(i32),
    /// snappy.
    Snappy,
    /// LZ4's fast compressor, which Kafka uses at its default level.
    Lz4,
    /// Zstandard at `compression.zstd.level`.
    Zstd(i32),
}

impl Compression {
    /// The codec alone.
    pub fn codec(self) -> Codec {
        match self {
            Self::None => Codec::None,
            Self::Gzip(_) => Codec::Gzip,
            Self::Snappy => Codec::Snappy,
            Self::Lz4 => Codec::Lz4,
            Self::Zstd(_) => Codec::Zstd,
        }
    }
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::None => Self::None,
            Codec::Gzip => Self::Gzip(-1),
            Codec::Snappy => Self::Snappy,
            Codec::Lz4 => Self::Lz4,
            Codec::Zstd => Self::Zstd(3),
        }
    }
}

/// Why compressed records did not inflate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InflateError {
    /// The codec refused them.
    #[error("the batch's records are not valid {0:?} data")]
    Corrupt(Codec),
    /// They come to more than [`MAX_INFLATED_SIZE`].
    #[error("the batch's records inflate to more than {MAX_INFLATED_SIZE} bytes")]
    TooLarge,
    /// The codec's feature is off.
    #[error("the batch is compressed with {0:?}, whose cargo feature this build lacks")]
    Missing(Codec),
}

/// Codec contexts, and the buffer that records are inflated into. It allocates nothing until it is
/// used. Keep one per thread, since a context costs more to create than to use.
#[derive(Default)]
pub struct Codecs {
    pub(crate) inflater: Inflater,
    pub(crate) compressor: Compressor,
    /// The bytes inflated and compressed as of the last review, and the reviews since they changed.
    reviewed: (u64, u32),
}

impl Codecs {
    fn with_pool(pool: InflationPool) -> Self {
        let mut codecs = Self::default();
        codecs.inflater.output = Output::new(Some(pool));
        codecs
    }

    /// Codecs that give [`InflateError::TooLarge`] for more than `limit` bytes, a power of two.
    pub fn limited_to(limit: usize) -> Self {
        let mut codecs = Self::default();
        codecs.inflater.output = Output::limited_to(limit);
        codecs
    }

    /// Call this at a fixed interval. After ten calls without use, it frees all of its memory.
    pub fn release_if_idle(&mut self) {
        let (before, reviews) = self.reviewed;
        let total = self.inflater.total + self.compressor.total;
        self.reviewed = (total, if total == before { reviews.saturating_add(1) } else { 0 });
        if self.reviewed.1 == IDLE_REVIEWS {
            self.inflater.release();
            let total = std::mem::take(&mut self.compressor).total;
            self.compressor.total = total;
        }
    }

    /// The bytes that it has ever inflated, in failed attempts too: a measure of time spent.
    pub fn inflated_bytes(&self) -> u64 {
        self.inflater.total
    }
}

impl std::fmt::Debug for Codecs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Codecs").finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(crate) struct Inflater {
    output: Output,
    total: u64,
    #[cfg(feature = "gzip")]
    gzip: Option<flate2::Decompress>,
    #[cfg(feature = "zstd")]
    zstd: Option<::zstd::zstd_safe::DCtx<'static>>,
}

impl Inflater {
    fn release(&mut self) {
        self.output.release();
        #[cfg(feature = "gzip")]
        self.gzip.take();
        #[cfg(feature = "zstd")]
        self.zstd.take();
    }

    #[inline]
    pub(crate) fn inflate<'a>(
        &'a mut self,
        codec: Codec,
        input: &'a [u8],
    ) -> Result<&'a [u8], InflateError> {
        let output = &mut self.output;
        output.clear();
        let inflated = match codec {
            Codec::None => return Ok(input),
            #[cfg(feature = "gzip")]
            Codec::Gzip => {
                let context = self.gzip.get_or_insert_with(|| flate2::Decompress::new(false));
                gzip::inflate(context, input, output)
            }
            #[cfg(feature = "snappy")]
            Codec::Snappy => snappy::inflate(input, output),
            #[cfg(feature = "lz4")]
            Codec::Lz4 => lz4::inflate(input, output),
            #[cfg(feature = "zstd")]
            Codec::Zstd => zstd::inflate(self.zstd.get_or_insert_default(), input, output),
            #[allow(unreachable_patterns)]
            missing => Err(InflateError::Missing(missing)),
        };
        self.total += inflated.map_or(output.capacity(), |()| output.filled) as u64;
        inflated.inspect_err(|_| output.clear())?;
        Ok(output.filled())
    }
}

#[derive(Default)]
pub(crate) struct Compressor {
    total: u64,
    #[cfg(feature = "gzip")]
    gzip: Option<gzip::Context>,
    #[cfg(feature = "snappy")]
    snappy: Option<Box<snap::raw::Encoder>>,
    #[cfg(feature = "zstd")]
    zstd: Option<::zstd::zstd_safe::CCtx<'static>>,
}

impl Compressor {
    /// Appends `input`, compressed, to `out`.
    pub(crate) fn compress(&mut self, compression: Compression, input: &[u8], out: &mut Vec<u8>) {
        self.total += input.len() as u64;
        match compression {
            Compression::None => out.extend_from_slice(input),
            #[cfg(feature = "gzip")]
            Compression::Gzip(level) => gzip::compress(&mut self.gzip, level, input, out),
            #[cfg(feature = "snappy")]
            Compression::Snappy => {
                let new = || Box::new(snap::raw::Encoder::new());
                snappy::compress(self.snappy.get_or_insert_with(new), input, out);
            }
            #[cfg(feature = "lz4")]
            Compression::Lz4 => lz4::compress(input, out),
            #[cfg(feature = "zstd")]
            Compression::Zstd(level) => {
                zstd::compress(self.zstd.get_or_insert_default(), level, input, out);
            }
            #[allow(unreachable_patterns)]
            missing => panic!("this build lacks the cargo feature for {missing:?}"),
        }
    }
}

/// Takes `N` bytes off the front of `input`.
fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (bytes, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*bytes)
}

/// Appends what `write` puts into a buffer of `bound` bytes. It returns how much that is.
fn append_with(out: &mut Vec<u8>, bound: usize, write: impl FnOnce(&mut [u8]) -> usize) {
    let start = out.len();
    out.resize(start + bound, 0);
    let size = write(&mut out[start..]);
    out.truncate(start + size);
}
