//! A fault as it is written in an experiment file.

use std::fmt::Write;

use toml::Value;

use super::Fault;

impl Fault {
    /// The fault as a `[[fault]]` table, after a blank line. The caller can append `after` and
    /// `for`.
    pub fn table(&self) -> String {
        let mut table = format!("\n[[fault]]\nkind = {}\n", Value::from(self.kind.as_str()));
        let (conditions, flags): (Vec<_>, Vec<_>) =
            self.flags().into_iter().partition(|(name, _)| *name == "where");
        for (name, text) in flags {
            let number = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
            let _ = writeln!(table, "{name} = {}", number.map_or(Value::from(text), Value::from));
        }
        if !conditions.is_empty() {
            let conditions: Vec<_> = conditions.into_iter().map(|(_, text)| text).collect();
            let _ = writeln!(table, "where = {}", Value::from(conditions));
        }
        table
    }
}
