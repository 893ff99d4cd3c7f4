//! In a binary of its own, because counting allocations takes over the allocator.

use std::convert::Infallible;
use std::future::ready;

use faultdeck::{Interceptor, Message};
use futures_executor::block_on;

#[test]
fn with_nothing_armed_a_message_passes_with_no_allocation() {
    let chaos = Interceptor::builder("agent").start().unwrap();
    let publisher = chaos.publisher(|message| ready(Ok::<_, Infallible>(message)));
    let (mut inbox, mut messages) = (chaos.inbox(), vec![Message::new("orders", "{}"); 100]);
    let mut pass_one = || {
        block_on(async {
            let next = inbox.next(|| ready(messages.pop().ok_or(()))).await;
            publisher.publish(next.unwrap()).await.unwrap();
        });
    };
    pass_one();
    let counted = allocation_counter::measure(|| (1..100).for_each(|_| pass_one()));
    assert_eq!((counted.count_total, messages.len()), (0, 0));
}
