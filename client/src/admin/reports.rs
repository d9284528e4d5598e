//! The transport of the reports that Skidway's command line shows.

use bytes::Bytes;
use skidway_protocol::messages::DescribeClusterRequest;
use skidway_protocol::report::{TAG, VERSION};

use super::{Admin, check};
use crate::network::Route;
use crate::{Error, ErrorKind, Result};

impl Admin {
    /// Sends `query` to `broker` once, and reads the report. Not a part of the stable API.
    #[doc(hidden)]
    pub async fn __report<T, E: std::fmt::Display>(
        &self,
        broker: i32,
        query: Bytes,
        read: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T> {
        let request = DescribeClusterRequest::default().with_unknown_tagged_field(TAG, query);
        let response = self.client.call(Route::general(broker), VERSION..=VERSION, |_| request);
        let late = || Error::new(ErrorKind::TimedOut, "the broker did not answer in time");
        let response = self.client.before(self.client.now() + self.timeout, response).await;
        let response = response.ok_or_else(late)??;
        check(response.error_code, &response.error_message)?;
        let report = response.unknown_tagged_fields.get(&TAG).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "only Skidway 0.2.0 and later report this")
        })?;
        read(report).map_err(|error| Error::new(ErrorKind::Protocol, error))
    }
}
