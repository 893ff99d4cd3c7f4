//! The order that the user has chosen for the rows of a table.

use std::cmp::Reverse;

use crate::console::actions::Action;
use crate::model::Text;

/// A row's sort key for one column. Sizes sort largest first, and names from A to Z.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Size(Reverse<u64>),
    Name(Text),
}

impl Rank {
    pub fn size(value: f64) -> Self {
        // The bits of a positive float are in the same order as its value.
        Self::Size(Reverse(if value > 0.0 { value.to_bits() } else { 0 }))
    }

    pub fn name(name: &str) -> Self {
        Self::Name(name.to_lowercase().into())
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Sort {
    /// How many times the sort key was pressed. After the last column comes the table's default
    /// order.
    steps: usize,
    is_reversed: bool,
    /// The title of the column that the rows were last sorted by.
    column: Option<&'static str>,
}

impl Sort {
    /// Returns whether `action` changed the order.
    pub fn act(&mut self, action: Action) -> bool {
        match action {
            Action::Sort => (self.steps, self.is_reversed) = (self.steps + 1, false),
            Action::Reverse => self.is_reversed = !self.is_reversed,
            _ => return false,
        }
        true
    }

    /// `ranks` gives a row's rank in each of the columns that `titles` names.
    pub fn apply<T, const N: usize>(
        &mut self,
        rows: &mut [T],
        titles: [&'static str; N],
        ranks: impl Fn(&T) -> [Rank; N],
    ) {
        let chosen = (self.steps % (N + 1)).checked_sub(1);
        self.column = chosen.map(|index| titles[index]);
        if let Some(index) = chosen {
            rows.sort_by_cached_key(|row| ranks(row)[index].clone());
        }
        if self.is_reversed {
            rows.reverse();
        }
    }

    pub fn column(self) -> Option<&'static str> {
        self.column
    }

    /// Adds the sort order to a panel's note, unless it is the default order.
    pub fn noted(self, mut note: String) -> String {
        if let Some(column) = self.column {
            note = format!("{note}  by {}", column.to_lowercase());
        }
        if self.is_reversed { note + "  reversed" } else { note }
    }
}
