//! The query of a request, and the page of a list that it asks for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};
use serde_json::{Value, json};

use super::ApiError;

const DEFAULT_LIMIT: usize = 25;
const MAX_LIMIT: usize = 500;
const DEPTH_STEP: usize = 50;
const MAX_FILTER_BYTES: usize = 1024;

pub(super) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub(super) fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// An empty one counts as missing, as a form's empty field should.
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|it| !it.is_empty())
    }

    pub(super) fn required(&self, name: &str) -> Result<&str, ApiError> {
        let missing = || ApiError::Invalid(format!("the parameter {name} is missing"));
        self.0.get(name).map(String::as_str).ok_or_else(missing)
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.text(name).map(|text| number(name, text)).transpose()
    }

    /// One of the variants of `T`.
    pub(super) fn choice<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let choice =
            self.text(name).map(|text| T::deserialize(StrDeserializer::<Error>::new(text)));
        choice.transpose().map_err(|error| ApiError::Invalid(format!("{name} has an {error}")))
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool, ApiError> {
        let invalid = |_| ApiError::Invalid(format!("{name} must be true or false"));
        self.text(name).map_or(Ok(false), |text| text.parse().map_err(invalid))
    }

    pub(super) fn filter(&self) -> Result<String, ApiError> {
        let filter = self.text("filter").unwrap_or_default();
        if filter.len() > MAX_FILTER_BYTES {
            let message = format!("a filter may have at most {MAX_FILTER_BYTES} bytes");
            return Err(ApiError::Invalid(message));
        }
        Ok(filter.into())
    }

    pub(super) fn limit(&self) -> Result<usize, ApiError> {
        match self.number("limit")?.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit),
            _ => Err(ApiError::Invalid(format!("limit must be from 1 to {MAX_LIMIT}"))),
        }
    }

    pub(super) fn paging(&self) -> Result<Paging, ApiError> {
        Ok(Paging { page: self.number("page")?.unwrap_or(0), limit: self.limit()? })
    }
}

/// Reads a whole number that is not negative.
pub(super) fn number<T: FromStr>(name: &str, text: &str) -> Result<T, ApiError> {
    let invalid = || ApiError::Invalid(format!("{name} must be a whole number, 0 or more"));
    text.parse().ok().filter(|_| !text.starts_with('-')).ok_or_else(invalid)
}

/// Which page of a list is wanted. One past the end stands for the last.
#[derive(Clone, Copy)]
pub(super) struct Paging {
    page: usize,
    limit: usize,
}

impl Paging {
    /// The rows of that page, in a list that has `total`.
    pub(super) fn range(self, total: usize) -> Range<usize> {
        let first = self.page.min(self.last(total)) * self.limit;
        first..total.min(first + self.limit)
    }

    fn last(self, total: usize) -> usize {
        total.saturating_sub(1) / self.limit
    }

    /// How many rows to ask each broker for, to have this page. Nearby pages share one request.
    pub(super) fn depth(self, most: usize) -> usize {
        let needed = self.page.saturating_add(1).saturating_mul(self.limit).min(most);
        needed.next_multiple_of(DEPTH_STEP).min(most)
    }

    pub(super) fn of<T>(self, all: &[T], row: impl FnMut(&T) -> Value) -> Value {
        self.of_start(all, 0, row)
    }

    /// For the `start` of a list, which has `more` rows at a greater [depth](Self::depth).
    pub(super) fn of_start<T>(
        self,
        start: &[T],
        more: usize,
        row: impl FnMut(&T) -> Value,
    ) -> Value {
        let total = start.len() + more;
        let range = self.range(total);
        json!({
            "total": total,
            "page": range.start / self.limit,
            "last": self.last(total),
            "first": range.start,
            "rows": Vec::from_iter(start.iter().take(range.end).skip(range.start).map(row)),
        })
    }
}

/// Divides what each broker has `omitted` at `depth`: into what later pages will list, and what is
/// beyond the `most` that any page asks for.
pub(super) fn split_omitted(
    omitted: impl Iterator<Item = u64>,
    depth: usize,
    most: usize,
) -> (usize, usize) {
    omitted.fold((0, 0), |(later, beyond), count| {
        let listed = (count as usize).min(most - depth);
        (later + listed, beyond + count as usize - listed)
    })
}
