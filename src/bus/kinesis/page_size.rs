//! How many records to ask a shard for. `GetRecords` has no limit in bytes, and a reply of 10 MiB
//! throttles every reader of the shard for five seconds.

/// The target size of a reply: half of what a shard gives all its readers in a second.
const PAGE_BYTES: usize = 1 << 20;
/// Twice the number of records that a shard accepts in a second.
const MOST_RECORDS: usize = 2000;
/// The first limit is low, because each record may be as large as the usual maximum of 1 MiB.
const FIRST_RECORDS: usize = 2;
/// A few small records say little about the next thousand, so the limit rises in steps.
const GROWTH: usize = 8;

pub struct PageSize {
    records: usize,
}

impl PageSize {
    pub fn new() -> Self {
        Self { records: FIRST_RECORDS }
    }

    pub fn limit(&self) -> i32 {
        self.records as i32
    }

    /// Whether a page of this many records ended only because the limit was lowered.
    pub fn cut_short(&self, records: usize) -> bool {
        (self.records..MOST_RECORDS).contains(&records)
    }

    pub fn learn(&mut self, records: usize, bytes: usize) {
        if records > 0 {
            let fitting = PAGE_BYTES * records / bytes.max(1);
            self.records = fitting.clamp(1, (self.records * GROWTH).min(MOST_RECORDS));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes of each page in which a backlog of records of these sizes is read.
    fn pages(mut backlog: &[usize]) -> Vec<usize> {
        let (mut size, mut pages) = (PageSize::new(), Vec::new());
        while !backlog.is_empty() {
            let (page, rest) = backlog.split_at(backlog.len().min(size.limit() as usize));
            pages.push(page.iter().sum());
            size.learn(page.len(), page.iter().sum());
            backlog = rest;
        }
        pages
    }

    #[test]
    fn no_page_takes_more_than_a_second_of_the_shards_quota() {
        for record in [0, 100, 5 << 10, 50 << 10, 700 << 10, 1 << 20] {
            let largest = pages(&vec![record; 10_000]).into_iter().max().unwrap();
            assert!(largest <= 2 << 20, "{largest} bytes in records of {record}");
        }
    }

    #[test]
    fn small_records_soon_come_in_whole_pages() {
        assert_eq!(pages(&vec![1; 5170]), [2, 16, 128, 1024, 2000, 2000]);
    }

    #[test]
    fn a_record_larger_than_a_page_is_still_read() {
        assert_eq!(pages(&[3 << 20; 4]), [6 << 20, 3 << 20, 3 << 20]);
    }
}
