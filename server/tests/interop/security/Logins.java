import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.errors.TopicAuthorizationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client over each way to log in. */
public class Logins {
    static final String PASSWORD = System.getenv("PASSWORD");

    public static void main(String[] arguments) throws Exception {
        for (String version : List.of("TLSv1.2", "TLSv1.3")) {
            Map<String, Object> settings = settings("MUTUAL_TLS", "SSL");
            settings.put("ssl.keystore.type", "PEM");
            settings.put("ssl.keystore.location", System.getenv("IDENTITY"));
            settings.put("ssl.enabled.protocols", version);
            roundTrip(version, settings);
        }
        for (String mechanism : List.of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")) {
            for (String protocol : List.of("SASL_PLAINTEXT", "SASL_SSL")) {
                roundTrip(protocol + "-" + mechanism, login(protocol, mechanism, PASSWORD));
            }
            refused(login("SASL_SSL", mechanism, "wrong"), "alice-x", SaslAuthenticationException.class);
        }
        refused(login("SASL_SSL", "PLAIN", PASSWORD), "bob-x", TopicAuthorizationException.class);
        renews();
    }

    static Map<String, Object> settings(String listener, String protocol) {
        return new HashMap<>(Map.of(
                "bootstrap.servers", System.getenv(listener),
                "security.protocol", protocol,
                "ssl.truststore.type", "PEM",
                "ssl.truststore.location", System.getenv("CA")));
    }

    static Map<String, Object> login(String listener, String mechanism, String password) {
        Map<String, Object> settings = settings(listener, listener.equals("RENEWING") ? "SASL_SSL" : listener);
        String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
        settings.put("sasl.mechanism", mechanism);
        settings.put("sasl.jaas.config", "org.apache.kafka.common.security." + module
                + " required username=\"alice\" password=\"" + password + "\";");
        return settings;
    }

    static KafkaProducer<String, String> producer(Map<String, Object> settings) {
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    static void roundTrip(String name, Map<String, Object> settings) throws Exception {
        String topic = "alice-java-" + name, value = name.repeat(10_000);
        try (var producer = producer(settings)) {
            producer.send(new ProducerRecord<>(topic, value)).get();
        }
        settings.putAll(Map.of("group.id", topic, "auto.offset.reset", "earliest", "fetch.max.wait.ms", 10));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            if (!consumer.poll(Duration.ofMinutes(1)).iterator().next().value().equals(value)) {
                throw new AssertionError("another value came back over " + name);
            }
            consumer.commitSync();
        }
        System.out.println("ok: Java over " + name);
    }

    static void refused(Map<String, Object> settings, String topic, Class<?> expected) throws Exception {
        settings.put("enable.idempotence", false);
        try (var producer = producer(settings)) {
            producer.send(new ProducerRecord<>(topic, "x")).get();
            throw new AssertionError("expected " + expected);
        } catch (ExecutionException failure) {
            if (!expected.isInstance(failure.getCause())) {
                throw failure;
            }
        }
        System.out.println("ok: Java gets " + expected.getSimpleName());
    }

    static void renews() throws Exception {
        try (var producer = producer(login("RENEWING", "SCRAM-SHA-256", PASSWORD))) {
            double renewals = 0;
            while (renewals < 2) {
                producer.send(new ProducerRecord<>("alice-java-renewing", "x")).get();
                Thread.sleep(50);
                renewals = producer.metrics().values().stream()
                        .filter(metric -> metric.metricName().name().equals("successful-reauthentication-total"))
                        .mapToDouble(metric -> (Double) metric.metricValue())
                        .sum();
            }
        }
        System.out.println("ok: Java logs in again on its connection");
    }
}
