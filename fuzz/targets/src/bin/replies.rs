#![no_main]
use skidway_fuzz::REPLIES as TARGET;
libfuzzer_sys::fuzz_target!(init: TARGET.write_seeds(), |input: &[u8]| TARGET.run(input));
