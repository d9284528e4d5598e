import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidTimestampException;
import org.apache.kafka.common.errors.RecordTooLargeException;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The producer, the consumer by assignment, and the admin client, at their default settings. */
final class Clients {
  private static final Duration PATIENCE = Duration.ofSeconds(30);
  private static final long HOUR_AGO = System.currentTimeMillis() - 3_600_000;
  private static final List<String> VALUES =
      IntStream.range(0, 3000).mapToObj(number -> (number + " ").repeat(20)).toList();

  private final Admin admin;

  private Clients(Admin admin) {
    this.admin = admin;
  }

  public static void main(String[] arguments) throws Exception {
    try (var admin = Admin.create(settings(Map.of()))) {
      var clients = new Clients(admin);
      for (var codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
        clients.roundTrip(codec, "producer");
        clients.roundTrip("none", codec.replace("none", "uncompressed"));
      }
      clients.offsets();
      clients.refusals();
      clients.recreation();
    }
  }

  private void roundTrip(String sent, String stored) throws Exception {
    var partition = create(sent + "-" + stored, Map.of("compression.type", stored));
    try (var producer = producer(Map.of("compression.type", sent, "batch.size", 200_000))) {
      var sends = new ArrayList<Future<RecordMetadata>>();
      for (var value : VALUES) {
        sends.add(producer.send(new ProducerRecord<>(partition.topic(), "key", value)));
      }
      for (int offset = 0; offset < sends.size(); offset++) {
        check(sends.get(offset).get().offset() == offset, "the offset of record " + offset);
      }
    }
    var values = read(partition, 1234, VALUES.size() - 1234).stream().map(ConsumerRecord::value);
    expect("sent " + sent + ", stored " + stored, VALUES.subList(1234, 3000), values.toList());
  }

  private void offsets() throws Exception {
    var partition = create("times", Map.of());
    try (var producer = producer(Map.of())) {
      for (int delay : new int[] {20, 10, 50, 30}) {
        var record = new ProducerRecord<String, String>("times", 0, HOUR_AGO + delay, null, null);
        record.headers().add("from", new byte[] {7});
        producer.send(record);
      }
    }
    var last = read(partition, 3, 1).get(0);
    expect("a timestamp", HOUR_AGO + 30, last.timestamp());
    expect("a header", (byte) 7, last.headers().lastHeader("from").value()[0]);
    expect("a leader epoch", Optional.of(0), last.leaderEpoch());
    expect("the earliest offset", 0L, offset(partition, OffsetSpec.earliest()));
    expect("the latest offset", 4L, offset(partition, OffsetSpec.latest()));
    expect("an offset by time", 2L, offset(partition, OffsetSpec.forTimestamp(HOUR_AGO + 21)));
    expect("the newest record", 2L, offset(partition, OffsetSpec.maxTimestamp()));
    expectFailure(OffsetOutOfRangeException.class, () -> read(partition, 5, 1));
  }

  private void refusals() throws Exception {
    create("strict", Map.of("max.message.bytes", "1000"));
    expectFailure(TopicExistsException.class, () -> create("strict", Map.of()));
    try (var producer = producer(Map.of())) {
      var large = new ProducerRecord<>("strict", "key", "x".repeat(2000));
      expectFailure(RecordTooLargeException.class, () -> producer.send(large).get());
      var future = new ProducerRecord<>("strict", 0, HOUR_AGO * 2, "key", "value");
      expectFailure(InvalidTimestampException.class, () -> producer.send(future).get());
      var good = new ProducerRecord<>("strict", "key", "value");
      expect("the producer goes on after refusals", 0L, producer.send(good).get().offset());
    }
  }

  /** The producer knows the old topic's id, and must find the new one by itself. */
  private void recreation() throws Exception {
    var partition = create("reborn", Map.of());
    try (var producer = producer(Map.of("enable.idempotence", false))) {
      producer.send(new ProducerRecord<>("reborn", "old")).get();
      admin.deleteTopics(Set.of("reborn")).all().get();
      create("reborn", Map.of());
      producer.send(new ProducerRecord<>("reborn", "new")).get();
    }
    expect("a recreated topic starts empty", "new", read(partition, 0, 1).get(0).value());
  }

  private TopicPartition create(String name, Map<String, String> configs) throws Exception {
    admin.createTopics(Set.of(new NewTopic(name, 1, (short) 1).configs(configs))).all().get();
    return new TopicPartition(name, 0);
  }

  private long offset(TopicPartition partition, OffsetSpec spec) throws Exception {
    return admin.listOffsets(Map.of(partition, spec)).partitionResult(partition).get().offset();
  }

  private static KafkaProducer<String, String> producer(Map<String, Object> extra) {
    return new KafkaProducer<>(settings(extra), new StringSerializer(), new StringSerializer());
  }

  private static List<ConsumerRecord<String, String>> read(
      TopicPartition partition, long start, int count) {
    var settings = settings(Map.of("auto.offset.reset", "none", "fetch.max.wait.ms", 20));
    var records = new ArrayList<ConsumerRecord<String, String>>();
    var strings = new StringDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, strings, strings)) {
      consumer.assign(Set.of(partition));
      consumer.seek(partition, start);
      while (records.size() < count) {
        var polled = consumer.poll(PATIENCE);
        check(!polled.isEmpty(), "records from " + partition);
        polled.forEach(records::add);
      }
    }
    return records;
  }

  private static Map<String, Object> settings(Map<String, Object> extra) {
    var settings = new HashMap<>(extra);
    settings.put("bootstrap.servers", System.getenv("BOOTSTRAP"));
    return settings;
  }

  private static void expectFailure(Class<? extends Exception> expected, Callable<?> action) {
    Throwable failure = null;
    try {
      action.call();
    } catch (Exception thrown) {
      failure = thrown instanceof ExecutionException ? thrown.getCause() : thrown;
    }
    check(expected.isInstance(failure), expected.getName() + ", not " + failure);
    System.out.println("ok: " + expected.getSimpleName());
  }

  private static void expect(String what, Object expected, Object actual) {
    check(Objects.equals(expected, actual), what + " to be " + expected + ", not " + actual);
    System.out.println("ok: " + what);
  }

  private static void check(boolean holds, String expectation) {
    if (!holds) {
      throw new AssertionError("expected " + expectation);
    }
  }
}
