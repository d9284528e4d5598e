import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.net.Socket;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.message.ProduceRequestData;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.SimpleRecord;
import org.apache.kafka.common.requests.ProduceRequest;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes five records to a new topic. That at offset 1 is in a transaction of which no coordinator
 * knows, and that at offset 3 in one that is merely open. Prints the former's producer id.
 */
final class Hang {
  private static final String BOOTSTRAP = System.getenv("BOOTSTRAP");

  public static void main(String[] arguments) throws Exception {
    var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", BOOTSTRAP));
    admin.createTopics(List.of(new NewTopic("orders", 1, (short) 1))).all().get();
    var plain = producer(Map.of());
    var open = producer(Map.of("transactional.id", "open", "transaction.timeout.ms", 900_000));
    open.initTransactions();
    var hung = admin.fenceProducers(List.of("hung"));

    plain.send(new ProducerRecord<>("orders", "before")).get();
    writeLate(hung.producerId("hung").get(), hung.epochId("hung").get());
    plain.send(new ProducerRecord<>("orders", "after")).get();
    open.beginTransaction();
    open.send(new ProducerRecord<>("orders", "open")).get();
    plain.send(new ProducerRecord<>("orders", "last")).get();
    System.out.println(hung.producerId("hung").get());
    // Closing the producer would abort its transaction.
    Runtime.getRuntime().halt(0);
  }

  private static KafkaProducer<String, String> producer(Map<String, Object> extra) {
    var settings = new HashMap<>(extra);
    settings.put("bootstrap.servers", BOOTSTRAP);
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  /** Sends what a request of the old protocol is if it arrives an hour after its transaction. */
  private static void writeLate(long id, short epoch) throws Exception {
    var record = new SimpleRecord(System.currentTimeMillis() - 3_600_000, "hung".getBytes());
    var records = MemoryRecords.withTransactionalRecords(Compression.NONE, id, epoch, 0, record);
    var topic = new ProduceRequestData.TopicProduceData().setName("orders");
    topic.partitionData().add(new ProduceRequestData.PartitionProduceData().setRecords(records));
    var data = new ProduceRequestData().setTransactionalId("hung").setAcks((short) -1);
    data.setTimeoutMs(60_000).topicData().add(topic);
    short version = 9;
    var header = new RequestHeader(ApiKeys.PRODUCE, version, "hang", 0);
    var frame = new ProduceRequest(data, version).serializeWithHeader(header);

    var address = BOOTSTRAP.split(":");
    try (var socket = new Socket(address[0], Integer.parseInt(address[1]))) {
      var output = new DataOutputStream(socket.getOutputStream());
      output.writeInt(frame.remaining());
      output.write(frame.array(), frame.arrayOffset(), frame.remaining());
      new DataInputStream(socket.getInputStream()).readInt();
    }
  }
}
