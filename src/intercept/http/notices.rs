//! The sidecar's warnings for the user. Each is shown only once, however often its cause recurs.

use parking_lot::Mutex;

/// Any further warning is dropped.
const MAX_WARNINGS: usize = 100;

struct Notices {
    given: Vec<String>,
    show: Option<fn(&str)>,
}

static NOTICES: Mutex<Notices> = Mutex::new(Notices { given: Vec::new(), show: None });

pub(super) fn warn(text: String) {
    let mut notices = NOTICES.lock();
    if notices.given.len() < MAX_WARNINGS && !notices.given.contains(&text) {
        notices.show.inspect(|show| show(&text));
        notices.given.push(text);
    }
}

/// Warnings are held until this is called, because the console may have the terminal.
pub fn show_warnings(show: fn(&str)) {
    let mut notices = NOTICES.lock();
    if notices.show.replace(show).is_none() {
        notices.given.iter().for_each(|text| show(text));
    }
}
