//! What only RabbitMQ does, against a real one.

use std::time::Duration;

use futures_executor::block_on;
use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, ExchangeKind};

use super::Connector;
use super::topology::bind;
use crate::bus::conformance::{Rig, bodies, eventually, read, receive, unique_name};
use crate::bus::{ClientSettings, Start, plumbing};
use crate::model::{Entry, Message};

fn url() -> String {
    std::env::var("RABBITMQ").expect("RABBITMQ is set; see .ci/run")
}

/// A user's exchange, with a queue of the same name plus `.q` if there is a key to bind it with.
fn exchange(kind: ExchangeKind, key: Option<&'static str>) -> String {
    plumbing::wait(async move {
        let connector = Connector::new(&url().parse().unwrap(), &ClientSettings::default())?;
        let (connection, name) = (connector.open("test").await?, unique_name());
        let channel = connection.create_channel().await?;
        let options = ExchangeDeclareOptions::default();
        channel
            .exchange_declare(name.as_str().into(), kind, options, FieldTable::default())
            .await?;
        if let Some(key) = key {
            let (queue, durable) = (format!("{name}.q"), QueueDeclareOptions::durable());
            channel.queue_declare(queue.as_str().into(), durable, FieldTable::default()).await?;
            bind(&channel, &queue, &name, key).await?;
        }
        Ok(name)
    })
    .unwrap()
}

#[test]
#[ignore = "needs RabbitMQ"]
fn each_kind_of_exchange_is_tapped_while_its_queue_gets_everything() {
    let rig = Rig::rabbitmq();
    for (kind, pattern) in [
        (ExchangeKind::Topic, ""),
        (ExchangeKind::Topic, "/eu.*"),
        (ExchangeKind::Fanout, ""),
        (ExchangeKind::Headers, ""),
        (ExchangeKind::Direct, "/eu.paid"),
    ] {
        let name = exchange(kind, Some("eu.paid"));
        let mut tap = rig.tap(&format!("{name}{pattern}"), Start::Now);
        rig.send(&format!("{name}/eu.paid"), ["1", "2"]);
        let tapped = read(&mut *tap, 2);
        assert_eq!(bodies(&tapped), ["1", "2"]);
        assert_eq!(tapped[0].topic(), format!("{name}/eu.paid"));
        let consumer = rig.bus.subscribe(&format!("{name}.q"), "worker").unwrap();
        assert_eq!(bodies(&receive(&*consumer, 2)), ["1", "2"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_reaches_no_queue_is_not_confirmed() {
    let producer = Rig::rabbitmq().bus.producer().unwrap();
    let refusal = |topic: &str| {
        format!("{:#}", block_on(producer.send(&Message::new(topic, "x")).unwrap()).unwrap_err())
    };
    assert!(refusal(&exchange(ExchangeKind::Fanout, None)).contains("no queue is bound"));
    assert!(refusal(&unique_name()).contains("no exchange or queue"));
    assert_eq!(producer.failed(), 2);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_tap_that_is_not_read_reports_a_gap_and_holds_up_no_publisher() {
    let name = exchange(ExchangeKind::Fanout, None);
    let rig = Rig::on(&url(), &[("tap.max.messages", "10")]);
    let mut tap = rig.tap(&name, Start::Now);
    rig.send(&name, vec!["x"; 2000]);
    let gap = eventually(|| match tap.poll(Duration::from_millis(50)) {
        Some(Entry::Gap(gap)) => Some(gap),
        _ => None,
    });
    assert!(gap.reason.contains("overflowed"));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_tap_leaves_nothing_behind() {
    let (rig, name) = (Rig::rabbitmq(), exchange(ExchangeKind::Fanout, None));
    drop(rig.tap(&name, Start::Now));
    let unrouted = move || {
        let name = name.clone();
        plumbing::wait(async move {
            let connector = Connector::new(&url().parse().unwrap(), &ClientSettings::default())?;
            let connection = connector.open("test").await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(lapin::options::ConfirmSelectOptions::default()).await?;
            let options = BasicPublishOptions { mandatory: true, immediate: false };
            let properties = BasicProperties::default();
            let sent = channel.basic_publish(name.into(), "".into(), options, b"", properties);
            Ok(sent.await?.await?.take_message())
        })
    };
    assert_eq!(eventually(|| unrouted().unwrap()).reply_text.as_str(), "NO_ROUTE");
}
