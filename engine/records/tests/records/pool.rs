use std::sync::Barrier;

use skidway_records::*;

use crate::samples::*;

fn zeros(size: usize, codec: Codec) -> CheckedBatch {
    let mut builder = BatchBuilder::new();
    builder.push(NOW, None, Some(&vec![0; size]), &[]);
    compress(builder, codec)
}

fn smallest_pool(threads: usize) -> InflationPool {
    InflationPool::new(0, 0, threads)
}

fn value_size(batch: &CheckedBatch, codecs: &ThreadCodecs) -> usize {
    read(batch, &mut codecs.borrow_mut()).unwrap()[0].value.as_ref().unwrap().len()
}

#[test]
fn only_a_batch_that_outgrows_the_threads_buffer_takes_a_large_one() {
    for &codec in &CODECS[1..] {
        let pool = smallest_pool(64);
        let codecs = ThreadCodecs::new(&pool);
        for (size, taken) in [((1 << 20) - 100, 0), (1 << 20, MAX_INFLATED_SIZE)] {
            assert_eq!(value_size(&zeros(size, codec), &codecs), size);
            assert_eq!(pool.size(), taken, "{codec:?}, {size} bytes");
        }
    }
}

#[test]
fn lz4_takes_no_large_buffer_merely_because_its_blocks_may_be_large() {
    use lz4_flex::frame::{BlockSize, FrameInfo};
    let mut value = vec![0; 200_000];
    fastrand::Rng::with_seed(1).fill(&mut value[..50_000]);
    let mut builder = BatchBuilder::new();
    builder.push(NOW, None, Some(&value), &[]);
    let plain = builder.finish();
    let info = FrameInfo::new().block_size(BlockSize::Max4MB);
    let frame = crate::codecs::lz4_frame(info, &plain.bytes()[HEADER_SIZE..]);

    let pool = smallest_pool(64);
    let size = value_size(&with_body(&plain, Codec::Lz4, &frame), &ThreadCodecs::new(&pool));
    assert_eq!((size, pool.size()), (value.len(), 0));
}

#[test]
fn any_number_of_threads_inflate_into_no_more_than_the_pool_allows() {
    let batch = zeros(2 << 20, Codec::Zstd);
    for (threads, buffers) in [(1, 1), (8, 2), (64, 1)] {
        let pool = InflationPool::new(buffers * MAX_INFLATED_SIZE, 0, threads);
        let start = Barrier::new(threads);
        let inflate = || {
            let codecs = ThreadCodecs::new(&pool);
            start.wait();
            assert_eq!(value_size(&batch, &codecs), 2 << 20);
        };
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(inflate))));
        assert!((1..=pool.limit()).contains(&pool.size()), "{threads} threads");
    }
}

#[test]
fn a_batch_that_is_refused_gives_its_buffer_back() {
    let (pool, batch) = (smallest_pool(2), zeros(2 << 20, Codec::Gzip));
    let cut = with_body(&batch, Codec::Gzip, &batch.bytes()[HEADER_SIZE..batch.bytes().len() - 1]);
    let (first, second) = (ThreadCodecs::new(&pool), ThreadCodecs::new(&pool));
    assert!(read(&cut, &mut first.borrow_mut()).is_err());
    assert_eq!((value_size(&batch, &second), pool.size()), (2 << 20, MAX_INFLATED_SIZE));
}

#[test]
fn a_large_buffer_is_kept_while_it_is_used_and_then_freed() {
    let (pool, batch) = (smallest_pool(1), zeros(2 << 20, Codec::Zstd));
    let codecs = ThreadCodecs::new(&pool);
    let review = |times| (0..times).for_each(|_| pool.release_idle());
    for _ in 0..3 {
        value_size(&batch, &codecs);
        review(10);
        assert_eq!(pool.size(), MAX_INFLATED_SIZE);
    }
    review(10);
    assert_eq!(pool.size(), 0);
    assert_eq!(value_size(&batch, &codecs), 2 << 20);
}
