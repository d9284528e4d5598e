//! Queries and reports as bytes.
//!
//! A query is its name, a space and its JSON. A report is its JSON. Fields that a reader does not know
//! are ignored and missing ones have defaults, so that releases can add fields.

use bytes::{BufMut, Bytes};
use skidway_protocol::ResponseError::{InvalidRequest, UnknownServerError};

use crate::{Query, ReportError};

/// The largest query, which has room for a thousand of the longest topic names.
pub const MAX_QUERY_BYTES: usize = 256 << 10;

/// The bytes of a query.
pub fn encode_query<Q: Query>(query: &Q) -> Bytes {
    let mut bytes = format!("{} ", Q::NAME).into_bytes().writer();
    serde_json::to_writer(&mut bytes, query).expect("a query is plain data");
    bytes.into_inner().into()
}

/// The name of the query in `bytes`, and the part that [`decode_query`] takes.
pub fn split_query(bytes: &[u8]) -> Result<(&str, &[u8]), ReportError> {
    if bytes.len() > MAX_QUERY_BYTES {
        let message = format!("a query may have at most {MAX_QUERY_BYTES} bytes");
        return Err(ReportError::new(InvalidRequest, message));
    }
    let space = bytes.iter().position(|&byte| byte == b' ');
    let parts = space.and_then(|at| Some((str::from_utf8(&bytes[..at]).ok()?, &bytes[at + 1..])));
    parts.ok_or_else(|| ReportError::new(InvalidRequest, "the query has no name"))
}

/// Reads what follows a query's name.
pub fn decode_query<Q: Query>(json: &[u8]) -> Result<Q, ReportError> {
    serde_json::from_slice(json).map_err(|error| {
        let (name, column) = (Q::NAME, error.column());
        ReportError::new(InvalidRequest, format!("the {name} query is invalid at byte {column}"))
    })
}

/// The bytes of a report.
pub fn encode_report<Q: Query>(report: &Q::Report) -> Bytes {
    serde_json::to_vec(report).expect("a report is plain data").into()
}

/// Reads what [`encode_report`] made.
pub fn decode_report<Q: Query>(json: &[u8]) -> Result<Q::Report, ReportError> {
    serde_json::from_slice(json).map_err(|error| {
        ReportError::new(UnknownServerError, format!("the {} report is invalid: {error}", Q::NAME))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::ReplicasQuery;

    #[test]
    fn a_query_comes_back_as_it_was_sent() {
        let query = ReplicasQuery { topic: "a \"b\"\n".into(), first: 3, count: 9 };
        let bytes = encode_query(&query);
        let (name, json) = split_query(&bytes).unwrap();
        assert_eq!((name, decode_query(json)), (ReplicasQuery::NAME, Ok(query)));
    }

    #[test]
    fn another_release_may_have_more_fields_or_fewer() {
        let query: ReplicasQuery = decode_query(br#"{"topic":"a","new":[1]}"#).unwrap();
        assert_eq!(query, ReplicasQuery { topic: "a".into(), ..<_>::default() });
    }

    #[test]
    fn a_query_that_is_cut_short_or_too_long_is_refused() {
        let bytes = encode_query(&ReplicasQuery::default());
        for end in 0..bytes.len() {
            let query =
                split_query(&bytes[..end]).and_then(|it| decode_query::<ReplicasQuery>(it.1));
            assert_eq!(query.unwrap_err().code, InvalidRequest.code());
        }
        assert!(split_query(&vec![b' '; MAX_QUERY_BYTES + 1]).is_err());
    }
}
