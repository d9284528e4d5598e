//! Profiles one round of each workload with callgrind, through gungraun. `benches/count` runs it.
#![allow(missing_docs, reason = "gungraun's macros make public items")]

use std::mem;

use gungraun::{
    Callgrind, EntryPoint, LibraryBenchmarkConfig, library_benchmark, library_benchmark_group, main,
};
use skidway_benches::{ROUND, Workload, warmed, with_workloads};

/// glibc picks a way to copy by the CPU's model and caches, and callgrind counts each byte of a
/// `rep movsb` as an instruction. These leave one way for every size that a workload copies.
const GLIBC_TUNABLES: &str = "glibc.cpu.x86_rep_movsb_threshold=0x10000000:\
    glibc.cpu.x86_rep_stosb_threshold=0x10000000:\
    glibc.cpu.x86_non_temporal_threshold=0x10000000";

/// These make the round the first part of the profile. Gungraun's own way is to collect only during
/// the round, but callgrind goes on counting calls while it does not collect.
const ARGUMENTS: [&str; 3] = [
    "--zero-before=*::__gungraun_wrapper_mod::round",
    "--dump-after=*::__gungraun_wrapper_mod::round",
    "--cache-sim=no",
];

macro_rules! count_each {
    ($($name:ident = $workload:expr,)*) => {
        #[library_benchmark]
        $(#[bench::$name(warmed($workload))])*
        fn round(mut workload: Box<dyn Workload>) {
            for _ in 0..ROUND {
                workload.operate();
            }
            // Dropping the workload is not part of a round.
            mem::forget(workload);
        }
    };
}

with_workloads!(count_each);

library_benchmark_group!(name = workloads, benchmarks = round);

main!(
    config = LibraryBenchmarkConfig::default()
        .env("GLIBC_TUNABLES", GLIBC_TUNABLES)
        .tool(Callgrind::with_args(ARGUMENTS).entry_point(EntryPoint::None)),
    library_benchmark_groups = workloads
);
