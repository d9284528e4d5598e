use std::io::{Read, Write};

use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use skidway_records::*;

use crate::samples::*;

/// Several blocks in every codec, some of which do not compress.
fn large() -> BatchBuilder {
    let mut noise = vec![0; 150_000];
    Rng::with_seed(1).fill(&mut noise);
    let mut builder = BatchBuilder::new();
    builder.push(NOW, None, Some(&noise), &[]);
    builder.push(NOW, None, Some(&[7; 900_000]), &[]);
    builder
}

fn body(batch: &CheckedBatch) -> &[u8] {
    &batch.bytes()[HEADER_SIZE..]
}

fn assert_inflates_to(plain: &CheckedBatch, codec: Codec, compressed: &[u8]) {
    let codecs = &mut Codecs::default();
    assert!(read(&with_body(plain, codec, compressed), codecs) == read(plain, codecs), "{codec:?}");
}

pub(crate) fn lz4_frame(info: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn large_batches_round_trip() {
    for codec in CODECS {
        assert_inflates_to(&large().finish(), codec, body(&compress(large(), codec)));
    }
}

#[test]
fn standard_decoders_read_our_frames() {
    let plain = large().finish();
    let check = |decoder: &mut dyn Read| {
        let mut inflated = Vec::new();
        decoder.read_to_end(&mut inflated).unwrap();
        assert!(inflated == body(&plain));
    };
    check(&mut flate2::read::GzDecoder::new(body(&compress(large(), Codec::Gzip))));
    check(&mut FrameDecoder::new(body(&compress(large(), Codec::Lz4))));
}

#[test]
fn snappy_is_written_framed_and_read_raw_too() {
    let plain = large().finish();
    assert!(
        body(&compress(large(), Codec::Snappy)).starts_with(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01")
    );
    let raw = snap::raw::Encoder::new().compress_vec(body(&plain));
    assert_inflates_to(&plain, Codec::Snappy, &raw.unwrap());
}

#[test]
fn gzip_may_have_optional_fields_and_several_members() {
    let plain = large().finish();
    let mut members = Vec::new();
    for part in body(&plain).chunks(600_000) {
        let gzip = flate2::GzBuilder::new().filename("a").comment("b").extra([1, 2, 3]);
        let mut encoder = gzip.write(&mut members, flate2::Compression::fast());
        encoder.write_all(part).unwrap();
        encoder.finish().unwrap();
    }
    assert_inflates_to(&plain, Codec::Gzip, &members);
}

#[test]
fn lz4_may_have_checksums_a_size_and_large_blocks() {
    let plain = large().finish();
    let info =
        FrameInfo::new().block_size(BlockSize::Max4MB).block_checksums(true).content_checksum(true);
    let info = info.content_size(Some(body(&plain).len() as u64));
    assert_inflates_to(&plain, Codec::Lz4, &lz4_frame(info, body(&plain)));
}

#[test]
fn lz4_with_linked_blocks_is_refused_because_java_cannot_read_it() {
    let plain = at_times(&[1]).finish();
    let linked = lz4_frame(FrameInfo::new().block_mode(BlockMode::Linked), body(&plain));
    let result = read(&with_body(&plain, Codec::Lz4, &linked), &mut Codecs::default());
    assert_eq!(result, Err(InflateError::Corrupt(Codec::Lz4).into()));
}

/// `lz4_flex`'s own frame decoder panics when it is reused for another block size.
#[test]
fn one_context_reads_lz4_frames_of_every_block_size() {
    let (plain, codecs) = (large().finish(), &mut Codecs::default());
    for size in [BlockSize::Max4MB, BlockSize::Max64KB, BlockSize::Max1MB, BlockSize::Max256KB] {
        let frame = lz4_frame(FrameInfo::new().block_size(size), body(&plain));
        assert!(read(&with_body(&plain, Codec::Lz4, &frame), codecs) == read(&plain, codecs));
    }
}

#[test]
fn zstd_need_not_state_its_size() {
    let plain = large().finish();
    assert_inflates_to(&plain, Codec::Zstd, &zstd::stream::encode_all(body(&plain), 1).unwrap());
}

#[test]
fn a_level_applies_from_the_next_batch_on() {
    let samples: Vec<_> =
        (0..40).flat_map(|seed| random_samples(&mut Rng::with_seed(seed))).collect();
    let codecs = &mut Codecs::default();
    let mut size = |compression| builder(&samples).compress(compression, codecs).bytes().len();
    assert!(size(Compression::Gzip(1)) > size(Compression::Gzip(9)));
    assert!(size(Compression::Zstd(-50)) > size(Compression::Zstd(9)));
}

#[test]
fn inflating_stops_at_the_limit() {
    let mut mebibyte = BatchBuilder::new();
    mebibyte.push(NOW, None, Some(&vec![0; 1 << 20]), &[]);
    let copies = MAX_INFLATED_SIZE >> 20;
    for codec in &CODECS[1..] {
        let batch = compress(mebibyte.clone(), *codec);
        let bomb = match (codec, body(&batch)) {
            (Codec::Lz4, frame) => {
                let (start, blocks) = frame[..frame.len() - 4].split_at(7);
                [start, &blocks.repeat(copies), &[0; 4]].concat()
            }
            (_, stream) => stream.repeat(copies),
        };
        let result = read(&with_body(&batch, *codec, &bomb), &mut Codecs::default());
        assert_eq!(result.err(), Some(InflateError::TooLarge.into()), "{codec:?}");
    }
}

#[test]
fn a_stream_cut_anywhere_is_refused_and_leaves_the_context_usable() {
    let codecs = &mut Codecs::default();
    for codec in CODECS {
        let batch = compress(at_times(&[1, 2, 3]), codec);
        for size in 0..body(&batch).len() {
            let cut = with_body(&batch, codec, &body(&batch)[..size]);
            assert!(read(&cut, codecs).is_err(), "{codec:?} cut to {size}");
            assert_eq!(read(&batch, codecs).unwrap().len(), 3);
        }
    }
}
