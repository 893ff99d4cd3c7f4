//! A Kafka agent with faultdeck's interceptor around all that it consumes, calls and publishes.
//! The lines that faultdeck adds are marked `// +`.
//!
//! ```sh
//! export FAULTDECK_BUS=localhost:9092   # or the URL that `faultdeck broker` prints
//! cargo run --example agent
//! faultdeck arm duplicate --agent billing --on consume   # now it charges every order twice
//! ```

use std::error::Error;
use std::time::Duration;

use faultdeck::{Call, Interceptor, Message};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message as _};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let bus = std::env::var("FAULTDECK_BUS").map_err(|_| "set FAULTDECK_BUS to HOST:PORT")?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bus.trim_start_matches("kafka://"));
    let producer: FutureProducer = config.create()?;
    send(producer.clone(), order(0)).await?;
    tokio::spawn(place_orders(producer.clone()));
    let consumer: StreamConsumer = config.set("group.id", "billing").create()?;
    consumer.subscribe(&["orders"])?;

    let chaos = Interceptor::builder("billing").start()?; // +
    let mut inbox = chaos.inbox(); // +
    let publisher = chaos.publisher(move |message| send(producer.clone(), message)); // +

    loop {
        let message = inbox.next(|| receive(&consumer)).await?; // +
        let Ok(event) = serde_json::from_slice::<Value>(message.body()) else {
            println!("skipped a message that is not JSON");
            continue;
        };
        let (order, request) = (event["id"].as_str().unwrap_or("?"), event["payload"].to_string());
        let call = Call::tool("charge", &request).conversation(order); // +
        let outcome = chaos.call(call, charge(order)).await; // +
        if let Err(error) = outcome {
            println!("could not charge {order}: {error}");
            continue;
        }
        let charged = json!({
            "id": format!("{:016x}", fastrand::u64(..)),
            "agent": "billing",
            "conversation": order,
            "parent_id": order,
            "effect": format!("charge:{order}"),
        });
        let message = Message::new("charges", charged.to_string()).with_key(order);
        let outcome = publisher.publish(message).await; // +
        if let Err(error) = outcome {
            println!("could not announce {order}: {error}");
        }
    }
}

async fn receive(consumer: &StreamConsumer) -> KafkaResult<Message> {
    let record = consumer.recv().await?;
    let message = Message::new(record.topic(), record.payload().unwrap_or_default());
    Ok(message.with_position(record.partition(), record.offset()))
}

async fn send(producer: FutureProducer, message: Message) -> KafkaResult<()> {
    let mut record = FutureRecord::<[u8], [u8]>::to(message.topic()).payload(message.body());
    record.key = message.key();
    producer.send(record, Duration::from_secs(5)).await.map(drop).map_err(|(error, _)| error)
}

/// Stands in for a payment provider.
async fn charge(order: &str) -> std::io::Result<Vec<u8>> {
    tokio::time::sleep(Duration::from_millis(20)).await;
    println!("charged {order}");
    Ok(br#"{"status":"charged"}"#.into())
}

/// Stands in for the rest of the system.
async fn place_orders(producer: FutureProducer) {
    for number in 1.. {
        tokio::time::sleep(Duration::from_millis(300)).await;
        if let Err(error) = send(producer.clone(), order(number)).await {
            println!("could not place an order: {error}");
        }
    }
}

fn order(number: u32) -> Message {
    let id = format!("order-{}-{number}", std::process::id());
    let order = json!({
        "id": id, "agent": "shop", "to": "billing", "conversation": id, "payload": {"cents": 1999},
    });
    Message::new("orders", order.to_string()).with_key(id)
}
