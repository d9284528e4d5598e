import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.InvalidTxnStateException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * The transactional producer. Each story has a name that serves for its topic of two partitions,
 * its transactional id and its group.
 */
final class Transactions implements AutoCloseable {
  private static final Duration PATIENCE = Duration.ofSeconds(60);

  private final Admin admin;
  private final String name;
  private final List<TopicPartition> partitions;
  private final List<KafkaProducer<String, String>> producers = new ArrayList<>();

  private interface Story {
    void tell(Transactions stage) throws Exception;
  }

  private Transactions(Admin admin, String name) throws Exception {
    this.admin = admin;
    this.name = name;
    partitions = List.of(new TopicPartition(name, 0), new TopicPartition(name, 1));
    admin.createTopics(List.of(new NewTopic(name, 2, (short) 1))).all().get();
  }

  public static void main(String[] arguments) throws Exception {
    Map<String, Story> stories =
        Map.of(
            "commit", Transactions::commit,
            "abort", Transactions::abort,
            "timeout", Transactions::timeout,
            "fencing", Transactions::fencing);
    try (var admin = Admin.create(settings(Map.of()))) {
      for (var story : stories.entrySet()) {
        try (var stage = new Transactions(admin, story.getKey())) {
          story.getValue().tell(stage);
        }
        System.out.println("ok: a transaction's " + story.getKey());
      }
    }
  }

  private void commit() throws Exception {
    var producer = producer(PATIENCE);
    begin(producer, "first", 1);
    check(List.of(), read("read_committed"));
    check(List.of("first", "first"), read("read_uncommitted"));
    producer.commitTransaction();
    var values = new ArrayList<>(List.of("first", "first"));
    for (int offset = 2; offset <= 20; offset++) {
      begin(producer, "next " + offset, offset);
      producer.commitTransaction();
      values.addAll(List.of("next " + offset, "next " + offset));
    }
    expectCommitted(values, 20);
  }

  private void abort() throws Exception {
    var producer = producer(PATIENCE);
    begin(producer, "dropped", 1);
    producer.abortTransaction();
    begin(producer, "kept", 2);
    producer.commitTransaction();
    begin(producer, "dropped", 3);
    producer.abortTransaction();
    expectCommitted(List.of("kept", "kept"), 2);
    check(6, read("read_uncommitted").size());
  }

  private void timeout() throws Exception {
    var late = producer(Duration.ofSeconds(1));
    late.beginTransaction();
    late.send(new ProducerRecord<>(name, 0, null, "late"));
    eventually(() -> state() == TransactionState.COMPLETE_ABORT);
    expectRefusal(late);
    var next = producer(PATIENCE);
    begin(next, "prompt", 2);
    next.commitTransaction();
    expectCommitted(List.of("prompt", "prompt"), 2);
  }

  private void fencing() throws Exception {
    var zombie = producer(PATIENCE);
    begin(zombie, "zombie", 1);
    var successor = producer(PATIENCE);
    begin(successor, "successor", 2);
    zombie.send(new ProducerRecord<>(name, 0, null, "zombie"));
    expectRefusal(zombie);
    successor.commitTransaction();
    expectCommitted(List.of("successor", "successor"), 2);
  }

  private KafkaProducer<String, String> producer(Duration timeout) {
    var extra = Map.of("transactional.id", name, "transaction.timeout.ms", "" + timeout.toMillis());
    var text = new StringSerializer();
    var producer = new KafkaProducer<>(settings(extra), text, text);
    producers.add(producer);
    producer.initTransactions();
    return producer;
  }

  /** Begins a transaction that writes to both partitions and commits an offset. */
  private void begin(KafkaProducer<String, String> producer, String value, long offset)
      throws Exception {
    producer.beginTransaction();
    for (var partition : partitions) {
      producer.send(new ProducerRecord<>(name, partition.partition(), null, value)).get();
    }
    var offsets = Map.of(partitions.get(0), new OffsetAndMetadata(offset));
    producer.sendOffsetsToTransaction(offsets, group());
  }

  private ConsumerGroupMetadata group() {
    try (var consumer = consumer("read_committed")) {
      return consumer.groupMetadata();
    }
  }

  private TransactionState state() throws Exception {
    return admin.describeTransactions(List.of(name)).description(name).get().state();
  }

  private static void expectRefusal(KafkaProducer<String, String> producer) {
    try {
      producer.commitTransaction();
    } catch (KafkaException error) {
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        if (cause instanceof ProducerFencedException
            || cause instanceof InvalidProducerEpochException
            || cause instanceof InvalidTxnStateException) {
          return;
        }
      }
      throw error;
    }
    throw new AssertionError("the commit succeeded");
  }

  private void expectCommitted(List<String> values, long offset) throws Exception {
    // A transaction's end is acknowledged before its markers are written.
    eventually(() -> state().toString().startsWith("Complete"));
    check(values.stream().sorted().toList(), read("read_committed"));
    try (var consumer = consumer("read_committed")) {
      var first = partitions.get(0);
      check(offset, consumer.committed(Set.of(first)).get(first).offset());
    }
  }

  private KafkaConsumer<String, String> consumer(String isolation) {
    var extra =
        Map.of("group.id", name, "isolation.level", isolation, "enable.auto.commit", "false");
    return new KafkaConsumer<>(settings(extra), new StringDeserializer(), new StringDeserializer());
  }

  /** The sorted values, up to the end that this isolation level shows. */
  private List<String> read(String isolation) throws Exception {
    try (var consumer = consumer(isolation)) {
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      var ends = consumer.endOffsets(partitions);
      var values = new ArrayList<String>();
      eventually(
          () -> {
            consumer.poll(Duration.ofMillis(100)).forEach(record -> values.add(record.value()));
            return partitions.stream().allMatch(it -> consumer.position(it) >= ends.get(it));
          });
      return values.stream().sorted().toList();
    }
  }

  @Override
  public void close() {
    producers.forEach(producer -> producer.close(Duration.ZERO));
  }

  private static Map<String, Object> settings(Map<String, String> extra) {
    var settings = new HashMap<String, Object>(extra);
    settings.put("bootstrap.servers", System.getenv("BOOTSTRAP"));
    return settings;
  }

  private static void eventually(Callable<Boolean> condition) throws Exception {
    long deadline = System.nanoTime() + PATIENCE.toNanos();
    while (!condition.call()) {
      check(true, System.nanoTime() < deadline);
      Thread.sleep(20);
    }
  }

  private static void check(Object expected, Object actual) {
    if (!expected.equals(actual)) {
      throw new AssertionError("expected " + expected + ", got " + actual);
    }
  }
}
