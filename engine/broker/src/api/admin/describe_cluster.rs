//! DescribeCluster, which also carries the queries for [reports](crate::report).

use std::ops::RangeInclusive;

use skidway_controller::api::text;
use skidway_metadata::Broker;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use skidway_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::access::filter_cluster_operations;
use super::fields::{CLUSTER_OPERATIONS, cluster_id, controller_id, is_listed};
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};
use crate::report;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Api for DescribeClusterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            filter_cluster_operations(&access, &mut response.cluster_authorized_operations);
        })
    }

    async fn handle(call: &Call, request: Self) -> DescribeClusterResponse {
        if let Some(query) = request.unknown_tagged_fields.get(&skidway_protocol::report::TAG) {
            let access = Authorizer::of(&call.shard, &call.client);
            return report::response(report::answer(&call.shard, access, query).await);
        }
        let mut response = DescribeClusterResponse::default();
        if request.endpoint_type != BROKERS {
            let error = match request.endpoint_type {
                CONTROLLERS => ResponseError::MismatchedEndpointType,
                _ => ResponseError::UnsupportedEndpointType,
            };
            let message = text("This is a broker's endpoint, and it describes only brokers.");
            return response.with_error_code(error.code()).with_error_message(Some(message));
        }
        if request.include_cluster_authorized_operations {
            response.cluster_authorized_operations = CLUSTER_OPERATIONS;
        }
        let image = call.shard.env.image();
        let brokers = image.brokers().filter(|it| request.include_fenced_brokers || is_listed(it));
        response
            .with_cluster_id(cluster_id(&image).unwrap_or_default())
            .with_controller_id(controller_id(&image, call.shard.env.node_id()))
            .with_brokers(brokers.filter_map(|broker| describe(call, broker)).collect())
    }
}

fn describe(call: &Call, broker: &Broker) -> Option<DescribeClusterBroker> {
    let address = call.address_of(broker)?;
    let described = DescribeClusterBroker::default()
        .with_broker_id(broker.id.0.into())
        .with_host(address.host.into())
        .with_port(address.port.into())
        .with_rack(broker.profile.rack.as_deref().map(text))
        .with_is_fenced(!is_listed(broker));
    Some(described)
}
