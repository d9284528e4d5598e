//! Members that copy the input to the output in transactions, and that abort, crash and stall. An
//! auditor must find each record in the output exactly once.

use skidway_client::consumer::{Event, Isolation, OffsetReset, Records, Seek};
use skidway_client::producer::{Producer, Record};
use skidway_client::{Consumer, ErrorKind, TopicPartition};

use super::{INPUT, LibraryUser, OUTPUT, PARTITIONS, unexpected};
use crate::{Program, Violation};

/// How a transaction ended, as far as its copier knows.
enum Ending {
    Committed,
    Aborted,
    Crashed,
}

pub(super) async fn run(mut user: LibraryUser) -> Result<(), Violation> {
    while !is_done(&user) {
        let program = user.program();
        run_process(&mut user, &program).await?;
    }
    user.history.borrow_mut().copiers -= 1;
    Ok(())
}

fn is_done(user: &LibraryUser) -> bool {
    !user.actor.env.has_writers() && user.history.borrow().is_all_copied()
}

/// Runs one process. When it returns, the caller crashes the process.
async fn run_process(user: &mut LibraryUser, program: &Program) -> Result<(), Violation> {
    let producer = user
        .producer(program)
        .transactional_id(&user.actor.name)
        .transaction_timeout(10 * user.session)
        .__second_generation(user.actor.rng.bool());
    // Connecting ends the transaction that a crash left open, on which the consumer would wait.
    let producer = match producer.connect().await {
        Ok(producer) => producer,
        Err(error) if error.is_retriable() || error.kind() == ErrorKind::Fenced => {
            user.actor.think(user.session / 4).await;
            return Ok(());
        }
        Err(error) => return Err(unexpected(error)),
    };
    let consumer = user.consumer(program).group("copiers").build().map_err(unexpected)?;
    consumer.subscribe([INPUT]).map_err(unexpected)?;
    while !is_done(user) {
        let polled = consumer.poll_timeout(user.session / 2).await;
        let Some(Event::Records(records)) = polled.map_err(unexpected)? else {
            continue;
        };
        let mut ending = copy(user, &producer, &consumer, &records).await;
        if ending.as_ref().is_err_and(|error| error.kind() == ErrorKind::MustAbort) {
            ending = producer.abort_transaction().await.map(|()| Ending::Aborted);
        }
        match ending {
            Ok(Ending::Committed) => user.count("client: transactions committed", 1),
            Ok(Ending::Aborted) => {
                user.count("client: transactions aborted", 1);
                for partition in consumer.assignment() {
                    consumer.seek(&partition, Seek::Committed).map_err(unexpected)?;
                }
            }
            Ok(Ending::Crashed) => {
                user.count("client: copiers crashed", 1);
                break;
            }
            Err(error) if error.kind() == ErrorKind::Fenced => {
                user.count("client: copiers fenced", 1);
                break;
            }
            Err(error) => return Err(unexpected(error)),
        }
    }
    Ok(())
}

async fn copy(
    user: &mut LibraryUser,
    producer: &Producer,
    consumer: &Consumer,
    records: &Records,
) -> skidway_client::Result<Ending> {
    let host = user.actor.client.host().clone();
    producer.begin_transaction().await?;
    for record in records {
        let copy = Record::to(OUTPUT).value(record.value().unwrap_or_default());
        producer.send(copy).await?;
    }
    if user.actor.disrupts(40) {
        host.sleep(6 * user.session).await;
    }
    let member = consumer.group_metadata().expect("it has a group");
    producer.send_offsets(&member, records.offsets()).await?;
    if user.actor.disrupts(15) {
        return producer.abort_transaction().await.map(|()| Ending::Aborted);
    }
    if user.actor.disrupts(30) {
        let moment = crate::plan::up_to(&mut user.actor.rng, user.session / 50);
        host.within(moment, producer.commit_transaction()).await;
        return Ok(Ending::Crashed);
    }
    producer.commit_transaction().await?;
    Ok(Ending::Committed)
}

/// Reads the committed output, to its end once the copiers have finished.
pub(super) async fn audit(mut user: LibraryUser) -> Result<(), Violation> {
    let program = user.program();
    let builder = user.consumer(&program).isolation(Isolation::ReadCommitted);
    let consumer = builder.offset_reset(OffsetReset::Fail).build().map_err(unexpected)?;
    let partitions = Vec::from_iter((0..PARTITIONS - 1).map(|it| TopicPartition::new(OUTPUT, it)));
    let starts = partitions.iter().map(|it| (it.clone(), Seek::Beginning));
    consumer.assign(starts).map_err(unexpected)?;
    let mut ends = None;
    loop {
        let polled = consumer.poll_timeout(user.session / 2).await;
        if let Some(Event::Records(records)) = polled.map_err(unexpected)? {
            let mut history = user.history.borrow_mut();
            records.iter().try_for_each(|record| history.read_copy(&record))?;
            user.count("client: copies verified", records.len());
        }
        if ends.is_none() && user.history.borrow().copiers == 0 {
            ends = consumer.end_offsets(&partitions).await.ok();
        }
        let is_at_end =
            |it| ends.as_ref().is_some_and(|ends| consumer.position(it) >= ends.get(it));
        if partitions.iter().all(is_at_end) {
            return Ok(());
        }
    }
}
