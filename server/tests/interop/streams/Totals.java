import static org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse.REPLACE_THREAD;

import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * Turns payments, "ACCOUNT AMOUNT" keyed by payer, into each account's "COUNT SUM" after every
 * payment. Its arguments are the bootstrap servers and a directory for its state.
 */
final class Totals implements StateRestoreListener {
  public static void main(String[] arguments) {
    var builder = new StreamsBuilder();
    builder
        .<String, String>stream("payments")
        .groupBy((payer, payment) -> payment.split(" ")[0], Grouped.as("accounts"))
        .aggregate(() -> "0 0", Totals::add, Materialized.as("store"))
        .toStream()
        .to("totals");

    var settings = new Properties();
    settings.putAll(
        Map.of(
            "bootstrap.servers", arguments[0],
            "state.dir", arguments[1],
            "application.id", "bank",
            "processing.guarantee", "exactly_once_v2",
            "default.key.serde", Serdes.StringSerde.class,
            "default.value.serde", Serdes.StringSerde.class,
            "replication.factor", 3,
            // With no cache every payment shows in the output, and so would a repeated one.
            "statestore.cache.max.bytes", 0,
            // If commits took longer than their interval, a busy machine would do little else.
            "commit.interval.ms", 500));
    settings.putAll(Map.of("session.timeout.ms", 6000, "heartbeat.interval.ms", 500));
    var streams = new KafkaStreams(builder.build(), settings);
    streams.setGlobalStateRestoreListener(new Totals());
    streams.setUncaughtExceptionHandler(error -> REPLACE_THREAD);
    streams.start();
  }

  private static String add(String account, String payment, String total) {
    var before = total.split(" ");
    long count = Long.parseLong(before[0]) + 1;
    long sum = Long.parseLong(before[1]) + Long.parseLong(payment.split(" ")[1]);
    System.out.println("working");
    return count + " " + sum;
  }

  @Override
  public void onRestoreStart(TopicPartition changelog, String store, long start, long end) {}

  @Override
  public void onBatchRestored(TopicPartition changelog, String store, long end, long records) {}

  @Override
  public void onRestoreEnd(TopicPartition changelog, String store, long records) {
    System.out.println("restored " + records + " of " + changelog);
  }
}
