//! How Kafka's protocol carries a query for one of Skidway's reports, and the answer.
//!
//! Both are a tagged field of DescribeCluster, which Kafka ignores.

/// The tag of the query in a request, and of the report in the response.
pub const TAG: i32 = 15108;

/// The tag that says on whose behalf a node asks. Only the peer port looks at it.
pub const CALLER_TAG: i32 = 15109;

/// The version of DescribeCluster in which they are sent.
pub const VERSION: i16 = 0;
