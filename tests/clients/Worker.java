import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Consumers on the Java client, driven as tests/suite/kafka_sidecar/workers.rs describes. */
public class Worker {
    static final Duration POLL = Duration.ofMillis(200);
    static final Duration REVOKING = Duration.ofSeconds(1);

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            List<String> words = List.of(line.split(" "));
            Thread worker = new Thread(() -> work(args[0], words));
            worker.setDaemon(true);
            worker.start();
        }
    }

    static void say(String topic, String news) {
        System.out.println(topic + " " + news);
    }

    static void work(String brokers, List<String> words) {
        String topic = words.get(0);
        String style = words.get(1);
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", brokers, "group.id", topic));
        for (String pair : words.subList(2, words.size())) {
            settings.put(pair.split("=")[0], pair.split("=")[1]);
        }
        try {
            if (style.equals("share")) {
                share(topic, settings);
            } else {
                consume(brokers, topic, style, settings);
            }
        } catch (RuntimeException failure) {
            failure.printStackTrace();
            say(topic, "failed " + failure);
        }
    }

    static void consume(String brokers, String topic, String style, Map<String, Object> settings) {
        settings.put("enable.auto.commit", style.equals("auto"));
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        KafkaProducer<String, String> producer = null;
        if (style.equals("transaction")) {
            Map<String, Object> own = Map.of("bootstrap.servers", brokers, "client.id", "writer-" + topic, "transactional.id", topic);
            producer = new KafkaProducer<>(own, new StringSerializer(), new StringSerializer());
            producer.initTransactions();
        }
        consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
            public void onPartitionsRevoked(Collection<TopicPartition> revoked) {
                say(topic, "revoked");
                LockSupport.parkNanos(REVOKING.toNanos());
            }

            public void onPartitionsAssigned(Collection<TopicPartition> assigned) {
                for (var partition : assigned) {
                    consumer.position(partition);
                    say(topic, "reads " + partition.partition() + " " + settings.get("client.id"));
                }
            }
        });
        while (true) {
            for (var record : consumer.poll(POLL)) {
                String place = record.partition() + " " + record.offset();
                say(topic, "got " + place);
                var after = Map.of(new TopicPartition(topic, record.partition()), new OffsetAndMetadata(record.offset() + 1));
                if (producer != null) {
                    producer.beginTransaction();
                    producer.send(new ProducerRecord<>(topic + ".out", place));
                    try {
                        producer.sendOffsetsToTransaction(after, consumer.groupMetadata());
                        producer.commitTransaction();
                    } catch (CommitFailedException fenced) {
                        producer.abortTransaction();
                    }
                } else if (!style.equals("auto")) {
                    consumer.commitSync(after);
                }
            }
        }
    }

    /** Renews its lock on each record once, and accepts the record when the next poll returns it. */
    static void share(String topic, Map<String, Object> settings) {
        settings.put("share.acknowledgement.mode", "explicit");
        var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(topic));
        var polls = new HashMap<String, Integer>();
        while (true) {
            for (var record : consumer.poll(POLL)) {
                String place = record.partition() + " " + record.offset();
                boolean renews = polls.merge(place, 1, Integer::sum) == 1;
                consumer.acknowledge(record, renews ? AcknowledgeType.RENEW : AcknowledgeType.ACCEPT);
                if (!renews) {
                    say(topic, "got " + place);
                }
            }
            consumer.commitSync().values().forEach(failure -> failure.ifPresent(cause -> { throw cause; }));
        }
    }
}
