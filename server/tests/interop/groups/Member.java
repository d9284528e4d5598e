import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A member on Kafka's Java client. members.py describes its arguments and its output. */
public final class Member {
    private Member() {}

    public static void main(String[] arguments) throws Exception {
        String protocol = arguments[3];
        var strings = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings(arguments[0], arguments[1], protocol), strings, strings)) {
            if (protocol.equals("consumer")) {
                consumer.subscribe(new SubscriptionPattern(arguments[2] + ".*"));
            } else {
                consumer.subscribe(List.of(arguments[2]));
            }
            while (System.in.available() == 0) {
                readAndCommit(consumer);
            }
        }
    }

    private static Properties settings(String bootstrap, String group, String protocol) {
        var settings = new Properties();
        settings.put("bootstrap.servers", bootstrap);
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", "false");
        if (protocol.equals("consumer")) {
            settings.put("group.protocol", "consumer");
        } else {
            var assignor = protocol.equals("eager") ? RangeAssignor.class : CooperativeStickyAssignor.class;
            settings.put("partition.assignment.strategy", assignor.getName());
            settings.put("session.timeout.ms", "6000");
            settings.put("heartbeat.interval.ms", "300");
        }
        return settings;
    }

    private static void readAndCommit(KafkaConsumer<String, String> consumer) {
        var records = consumer.poll(Duration.ofMillis(100));
        records.forEach(it -> System.out.println("read " + it.partition() + " " + it.offset() + " " + it.value()));
        if (records.isEmpty()) {
            return;
        }
        int generation = consumer.groupMetadata().generationId();
        try {
            consumer.commitSync(records.nextOffsets());
        } catch (CommitFailedException | RebalanceInProgressException | RetriableException refused) {
            return;
        }
        records.nextOffsets().forEach((partition, next) ->
            System.out.println("committed " + partition.partition() + " " + next.offset() + " " + generation));
    }
}
