import java.io.FileReader;
import java.nio.charset.StandardCharsets;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.KafkaException;

/** Prints for each file of a client's properties whether Java's client gets an answer with it. */
public final class Connects {
    private Connects() {}

    public static void main(String[] files) throws Exception {
        for (String file : files) {
            Properties properties = new Properties();
            try (FileReader reader = new FileReader(file, StandardCharsets.UTF_8)) {
                properties.load(reader);
            }
            try (Admin admin = Admin.create(properties)) {
                admin.describeCluster().clusterId().get();
                System.out.println("yes");
            } catch (KafkaException | ExecutionException refusal) {
                System.out.println("no");
                System.err.println(file + ": " + refusal);
            }
        }
    }
}
