import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client, driven as tests/suite/kafka_sidecar/clients.rs describes. */
public class Client {
    public static void main(String[] args) throws Exception {
        String brokers = args[0];
        String group = args[1];
        List<String> topics = List.of(args).subList(2, args.length);
        Thread consumer = new Thread(() -> consume(brokers, group, topics));
        consumer.setDaemon(true);
        consumer.start();

        var producers = new HashMap<String, KafkaProducer<String, String>>();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            String topic = words[0];
            String mode = words[1];
            String codec = words[2];
            var producer = producers.computeIfAbsent(mode + codec, key -> producer(brokers, group, mode, codec));
            try {
                send(producer, topic, mode, List.of(words).subList(3, words.length));
                System.out.println("sent ok");
            } catch (ExecutionException failure) {
                System.out.println("sent " + failure.getCause());
            }
        }
    }

    static void consume(String brokers, String group, List<String> topics) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", brokers,
            "client.id", "reader",
            "group.id", group,
            "auto.offset.reset", "earliest",
            "isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(topics);
            while (true) {
                var lines = new StringBuilder();
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    String origin = new String(record.headers().lastHeader("origin").value(), UTF_8);
                    lines.append("got " + record.topic() + " origin=" + origin + " ");
                    lines.append(record.key() + "|" + record.value() + "\n");
                }
                System.out.print(lines);
            }
        }
    }

    static boolean isTransactional(String mode) {
        return mode.equals("commit") || mode.equals("abort");
    }

    static KafkaProducer<String, String> producer(String brokers, String group, String mode, String codec) {
        var settings = new HashMap<String, Object>(Map.of(
            "bootstrap.servers", brokers,
            "client.id", "writer",
            "compression.type", codec,
            "linger.ms", 1000,
            "enable.idempotence", mode.equals("idempotent") || isTransactional(mode),
            "acks", mode.equals("unacknowledged") ? "0" : "all",
            "retries", mode.equals("impatient") ? 0 : Integer.MAX_VALUE));
        if (isTransactional(mode)) {
            settings.put("transactional.id", group + mode + codec);
        }
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        if (isTransactional(mode)) {
            producer.initTransactions();
        }
        return producer;
    }

    static void send(KafkaProducer<String, String> producer, String topic, String mode, List<String> records)
            throws ExecutionException, InterruptedException {
        if (isTransactional(mode)) {
            producer.beginTransaction();
        }
        var results = new ArrayList<Future<?>>();
        for (String text : records) {
            String[] parts = text.split("\\|");
            var record = new ProducerRecord<>(topic, parts[0], parts[1]);
            record.headers().add("origin", "test".getBytes(UTF_8));
            results.add(producer.send(record));
        }
        producer.flush();
        for (var result : results) {
            result.get();
        }
        if (mode.equals("commit")) {
            producer.commitTransaction();
        } else if (mode.equals("abort")) {
            producer.abortTransaction();
        }
    }
}
