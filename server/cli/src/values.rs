//! The values of flags, as people type them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

type Parsed<T> = Result<T, &'static str>;

pub(crate) fn pair(text: &str) -> Parsed<(String, String)> {
    let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
    let (key, value) = pair.ok_or("expected NAME=VALUE")?;
    Ok((key.trim().into(), value.into()))
}

/// A tab is hard to type, so `\t` stands for one.
pub(crate) fn separator(text: &str) -> Parsed<String> {
    match text {
        "" => Err("it cannot be empty"),
        "\\t" => Ok("\t".into()),
        _ => Ok(text.into()),
    }
}

pub(crate) fn duration(text: &str) -> Parsed<Duration> {
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    let parsed = humantime::parse_duration(text).ok();
    let sensible = parsed.filter(|duration| (Duration::from_millis(1)..=YEAR).contains(duration));
    sensible.ok_or("expected a number and a unit, from 1ms to a year, such as 500ms, 30s or 2h")
}

/// Milliseconds since 1970.
pub(crate) fn time(text: &str) -> Parsed<i64> {
    time_before(SystemTime::now(), text)
}

/// Milliseconds since 1970.
pub(crate) fn unix_now() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

fn time_before(now: SystemTime, text: &str) -> Parsed<i64> {
    let text = text.trim();
    let time = if let Ok(ago) = humantime::parse_duration(text) {
        Some(now.checked_sub(ago).unwrap_or(UNIX_EPOCH))
    } else if let Some(millis) = text.strip_prefix('@') {
        let millis = millis.parse::<u64>().ok().map(Duration::from_millis);
        millis.and_then(|millis| UNIX_EPOCH.checked_add(millis))
    } else {
        calendar_time(text)
    };
    let since = time.map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default());
    since.and_then(|since| since.as_millis().try_into().ok()).ok_or(
        "expected how long ago (90m), a day in UTC (2026-03-01), a time with its zone \
         (2026-03-01T14:30:00Z, 2026-03-01T14:30:00+01:00) or milliseconds since 1970 (@1772375400000)",
    )
}

/// A time of day without a zone is refused: local time and UTC are equally likely to be meant.
fn calendar_time(text: &str) -> Option<SystemTime> {
    let read = |text: &str| humantime::parse_rfc3339_weak(text).ok();
    if let Some(midnight) = read(&format!("{text}T00:00:00")) {
        return Some(midnight);
    }
    if text.ends_with('Z') {
        return read(text);
    }
    let (local, zone) = text.split_at_checked(text.len().checked_sub("+01:00".len())?)?;
    let (sign, zone) = zone.split_at_checked(1)?;
    let (hours, minutes) = zone.split_once(':')?;
    let minutes =
        u64::from(hours.parse::<u8>().ok()?) * 60 + u64::from(minutes.parse::<u8>().ok()?);
    match sign {
        "+" => read(local)?.checked_sub(Duration::from_mins(minutes)),
        "-" => read(local)?.checked_add(Duration::from_mins(minutes)),
        _ => None,
    }
}

/// As in `2026-03-01T14:30:00.000Z`, if the calendar goes that far.
pub(crate) fn show_time(unix_millis: i64) -> String {
    const YEAR_10_000: u64 = 253_402_300_800_000;
    match u64::try_from(unix_millis) {
        Ok(millis @ ..YEAR_10_000) => {
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
        }
        _ => format!("@{unix_millis}"),
    }
}

/// Bytes a second.
pub(crate) fn rate(text: &str) -> Parsed<u64> {
    let bytes = skidway_settings::parse_size(text.trim_end_matches("/s"))
        .filter(|&it| 0 < it && it <= isize::MAX as usize);
    let bytes = bytes.ok_or("expected bytes a second: a whole number and a unit, such as 50MiB")?;
    Ok(bytes as u64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn times_are_read_in_every_form_but_an_ambiguous_one() {
        const THEN: i64 = 1_772_375_400_000;
        let now = UNIX_EPOCH + Duration::from_millis(THEN as u64) + Duration::from_mins(90);
        for text in [
            "1h 30m",
            "@1772375400000",
            "2026-03-01T14:30:00Z",
            "2026-03-01 15:30:00+01:00",
            "2026-03-01T09:00:00.000-05:30",
            &show_time(THEN),
        ] {
            assert_eq!(time_before(now, text), Ok(THEN), "{text}");
        }
        assert_eq!(time_before(now, "2026-03-01"), Ok(THEN - 870 * 60_000));
        assert_eq!(time_before(now, "900years"), Ok(0));
        for text in ["2026-03-01T14:30:00", "01/03/2026", "1772375400", ""] {
            assert!(time_before(now, text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_timestamp_can_be_shown_and_read_back(millis in 0..i64::MAX, shift in 0..63) {
            prop_assert_eq!(time(&show_time(millis >> shift)), Ok(millis >> shift));
        }
    }
}
