//! Someone's own system, with its own field names: a shop, and a billing agent that keeps books.

use std::convert::Infallible;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use faultdeck::{Interceptor, Message};
use serde_json::{Value, json};

use crate::support::{Broker, PATIENCE, User, Writer};

pub struct Shop {
    pub user: User,
    /// When billing was last handed an order that it had seen before.
    pub last_repeat: Arc<Mutex<Option<Instant>>>,
    open: Arc<AtomicBool>,
    _broker: Broker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Billing {
    Careless,
    Idempotent,
}

impl Shop {
    /// Each charge is a line of `books.txt`.
    pub fn open(billing: Billing) -> Self {
        let broker = Broker::start();
        let (user, url) = (broker.user(), broker.url.clone());
        let shop = Self {
            user,
            last_repeat: Arc::default(),
            open: Arc::new(true.into()),
            _broker: broker,
        };
        let (books, open) = (shop.user.path("books.txt"), Arc::clone(&shop.open));
        let last_repeat = Arc::clone(&shop.last_repeat);
        std::thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(trade(&url, billing, books, &open, &last_repeat));
        });
        crate::support::eventually("trade", || (shop.charges().len() > 2).then_some(()));
        shop
    }

    pub fn charges(&self) -> Vec<String> {
        self.user.read("books.txt").lines().map(str::to_owned).collect()
    }

    pub fn charged_twice(&self) -> usize {
        self.charges().windows(2).filter(|pair| pair[0] == pair[1]).count()
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        self.open.store(false, Ordering::Relaxed);
    }
}

async fn trade(
    url: &str,
    billing: Billing,
    books: PathBuf,
    open: &AtomicBool,
    last_repeat: &Mutex<Option<Instant>>,
) {
    let chaos = Interceptor::builder("billing").bus(url).start().unwrap();
    chaos.ready(PATIENCE).await.unwrap();
    let (writer, mut inbox) = (Writer::to(url), chaos.inbox());
    let mut books = std::fs::File::create(books).unwrap();
    let (placed, mut previous) = (std::cell::Cell::new(0), Value::Null);
    let place_order = || async {
        tokio::time::sleep(Duration::from_millis(40)).await;
        let number = placed.replace(placed.get() + 1);
        let order = json!({
            "eventId": format!("order-{number}"), "sender": "shop", "recipient": "billing",
            "eventType": "OrderPlaced", "correlationId": format!("basket-{number}"),
        });
        if open.load(Ordering::Relaxed) {
            writer.send("orders", order.to_string());
        }
        Ok::<_, Infallible>(Message::new("orders", order.to_string()))
    };
    for number in 0.. {
        let Ok(message) = inbox.next(place_order).await;
        let order: Value = serde_json::from_slice(message.body()).unwrap();
        let (id, is_repeat) = (&order["eventId"], order["eventId"] == previous);
        if is_repeat {
            *last_repeat.lock().unwrap() = Some(Instant::now());
        }
        previous = id.clone();
        if !open.load(Ordering::Relaxed) {
            return;
        } else if is_repeat && billing == Billing::Idempotent {
            continue;
        }
        books.write_all(format!("{id}\n").as_bytes()).unwrap();
        let charged = json!({
            "eventId": format!("charge-{number}"), "sender": "billing", "eventType": "Charged",
            "correlationId": order["correlationId"], "causationId": id,
            "effect": format!("charge:{}", id.as_str().unwrap()),
            "model": "home-grown", "usage": {"prompt_tokens": 90, "completion_tokens": 10},
        });
        writer.send("charges", charged.to_string());
    }
}
