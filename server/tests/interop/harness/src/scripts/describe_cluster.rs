//! DescribeCluster.

use anyhow::Result;
use skidway_protocol::messages::DescribeClusterRequest;

use crate::session::Session;

pub(super) fn run(s: &mut Session) -> Result<()> {
    for node in s.nodes() {
        s.alias("controller_id", node, "a broker");
    }
    let plain = DescribeClusterRequest::default();
    s.ask("brokers", &plain)?;
    let with_operations = plain.clone().with_include_cluster_authorized_operations(true);
    s.ask("authorized operations", &with_operations)?;
    if s.version >= 1 {
        s.ask("controllers", &plain.clone().with_endpoint_type(2))?;
        s.ask("an unknown kind of endpoint", &plain.clone().with_endpoint_type(9))?;
    }
    if s.version >= 2 {
        s.ask("fenced brokers too", &plain.with_include_fenced_brokers(true))?;
    }
    Ok(())
}
