//! Holds callgrind's profiles against the checked-in counts, or rewrites those. `benches/count`
//! runs it.

mod counts;
mod profile;

use std::process::ExitCode;
use std::{array, env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::counts::{Baseline, COLUMNS, Counts, row};

fn main() -> ExitCode {
    let outcome = run().inspect_err(|error| eprintln!("error: {error:#}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let (profiles, file, writes) = match &arguments[..] {
        [profiles, file] => (profiles, file, false),
        [profiles, file, flag] if flag == "--write" => (profiles, file, true),
        _ => bail!("usage: compare-counts PROFILES FILE [--write]"),
    };
    let (cpu, counts) = (cpu(), profile::read_all(profiles.as_ref())?);
    let found = Baseline { cpu, counts };
    if writes {
        print!("{}", found.render());
        return fs::write(file, found.render()).with_context(|| format!("cannot write {file}"));
    }
    let read = || Baseline::parse(&fs::read_to_string(file)?);
    let known = read().with_context(|| format!("cannot read {file}"))?;
    if known.cpu != found.cpu {
        print!("{}", found.render());
        println!("NOT COMPARED: {file} holds for {} alone.", known.cpu);
        return Ok(());
    }
    let faults = compare(&known.counts, &found.counts);
    ensure!(
        faults.is_empty(),
        "{}.\nIf that is meant, run `benches/count --write`. The profiles are in {profiles}.",
        faults.join("; ")
    );
    Ok(())
}

/// Valgrind shows a program one made-up model on every x86-64 CPU that has AVX2, so the CRC, the
/// codecs and glibc pick the same code on all of those.
fn cpu() -> String {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        return "x86_64 with AVX2".into();
    }
    env::consts::ARCH.into()
}

/// Prints a table, and gives what is wrong.
fn compare(known: &Counts, found: &Counts) -> Vec<String> {
    let gone = known.keys().filter(|name| !found.contains_key(*name));
    let mut faults = Vec::from_iter(gone.map(|name| format!("{name} did not run")));
    println!("{}", row("", COLUMNS));
    for (name, &now) in found {
        let Some(&was) = known.get(name) else {
            faults.push(format!("{name} has no count yet"));
            continue;
        };
        let verdict = if now.exceeds(was.limit()) {
            faults.push(format!("{name} has regressed"));
            "  REGRESSED"
        } else if was.exceeds(now.limit()) {
            "  improved: rewrite the counts to keep that"
        } else {
            ""
        };
        let cells = array::from_fn(|at| match (was.columns()[at], now.columns()[at]) {
            (was, now) if was == now => now.to_string(),
            (was, now) => format!("{was} to {now}"),
        });
        println!("{}{verdict}", row(name, cells));
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::counts::Count;

    #[test]
    fn a_workload_fails_if_it_is_slower_new_or_gone_and_not_if_it_is_faster() {
        let counts = |rows: [(&str, u64); 3]| {
            Counts::from(rows.map(|(name, own)| (name.into(), Count { own, ..Count::default() })))
        };
        let known = counts([("faster", 100), ("gone", 100), ("slower", 100)]);
        let found = counts([("faster", 50), ("new", 100), ("slower", 103)]);
        assert_eq!(
            compare(&known, &found),
            ["gone did not run", "new has no count yet", "slower has regressed"]
        );
    }
}
