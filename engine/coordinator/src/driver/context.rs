//! What the rules are told of the time and the topics.

use skidway_metadata::Image;
use skidway_shard::ShardEnv;

use crate::{Context, Text, Topic, Topics};

pub(crate) fn in_context<R>(env: &ShardEnv, job: impl FnOnce(Context) -> R) -> R {
    job(Context {
        now: env.host.now(),
        wall: env.wall_clock(),
        topics: &TopicsIn(&env.view().image),
    })
}

struct TopicsIn<'a>(&'a Image);

impl Topics for TopicsIn<'_> {
    fn named(&self, name: &str) -> Option<Topic> {
        self.0.topic_named(name).map(|topic| Topic {
            id: topic.id,
            name: topic.name.clone(),
            partitions: topic.partitions.len() as i32,
        })
    }

    fn names(&self) -> Vec<Text> {
        self.0.topics().map(|topic| topic.name.clone()).collect()
    }
}
