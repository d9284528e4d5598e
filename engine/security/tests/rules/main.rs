//! The rules, through their public interface.

mod certificates;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), ..Config::with_cases(500) }
}
