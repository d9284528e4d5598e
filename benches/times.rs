//! Times each workload with criterion.

use std::time::{Duration, Instant};

use criterion::Criterion;
use skidway_benches::{ROUND, Workload, warmed, with_workloads};

/// The time that `operations` take, without the refills between their rounds.
fn time(workload: &mut dyn Workload, mut operations: u64) -> Duration {
    let mut total = Duration::ZERO;
    while operations > 0 {
        let (round, start) = (operations.min(ROUND), Instant::now());
        (0..round).for_each(|_| workload.operate());
        total += start.elapsed();
        operations -= round;
        workload.refill();
    }
    total
}

macro_rules! time_each {
    ($($name:ident = $workload:expr,)*) => {
        fn time_each(criterion: &mut Criterion) {
            $(
                // Only one that the filter lets through is made.
                let mut workload = None;
                criterion.bench_function(stringify!($name), |bencher| {
                    let workload = workload.get_or_insert_with(|| warmed($workload));
                    bencher.iter_custom(|operations| time(workload.as_mut(), operations));
                });
                drop(workload);
            )*
        }
    };
}

with_workloads!(time_each);

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    time_each(&mut criterion);
    criterion.final_summary();
}
