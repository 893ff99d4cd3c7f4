//! Extracts what stays the same in all of one agent's requests, and compares requests by it.
//!
//! Instructions are usually a template, filled in with dates, names, short facts, or *material*
//! such as documents under a heading. Those values do not identify an agent, so they are ignored.

use super::names;
use crate::model::Text;

/// Only this much of each end of the instructions is read. An agent's purpose comes first or last,
/// and the middle is mostly material.
const READ_AT_EACH_END_BYTES: usize = 4 << 10;
const MAX_FACT_WORDS: usize = 12;
/// A sentence with this many digits is taken to hold a year or a time of day.
const DIGITS_IN_DATE: usize = 4;
/// Sentences with fewer words in common are different, even if only one word differs.
const MIN_SHARED_WORDS: usize = 3;
const SENTENCE_ENDS: [char; 6] = ['.', '!', '?', '。', '！', '？'];
/// What comes after one of these words is the agent's purpose, not a value or material.
const OF_PURPOSE: [&str; 9] =
    ["task", "job", "goal", "role", "purpose", "mission", "instructions", "identity", "objective"];
/// What comes after a line with one of these words may be anything.
const OF_MATERIAL: [&str; 10] = [
    "context",
    "documents",
    "sources",
    "memory",
    "memories",
    "notes",
    "history",
    "profile",
    "following",
    "below",
];

#[derive(PartialEq)]
enum Line {
    Sentence(String),
    /// It introduces what follows: it ends with a colon, or is a Markdown heading or a tag.
    Heading(String),
}

impl Line {
    fn text(&self) -> &str {
        match self {
            Self::Sentence(text) | Self::Heading(text) => text,
        }
    }

    fn mentions(&self, words: &[&str]) -> bool {
        self.text().split(' ').any(|word| words.contains(&word))
    }

    fn is_about_user(&self) -> bool {
        let subject = self.text().strip_prefix("the ").unwrap_or(self.text());
        ["user ", "customer ", "they "].iter().any(|it| subject.starts_with(it))
    }

    /// Whether the two could be one sentence with a different value filled in.
    fn resembles(&self, other: &Self) -> bool {
        let (this, that) = (self.text(), other.text());
        if !this.contains(' ') {
            // In a script without spaces, they match if at least half of the text is shared.
            let (this, that) = (this.as_bytes(), that.as_bytes());
            return 2 * shared_at_ends(this, that) >= this.len().max(that.len());
        }
        let [these, those] = [this, that].map(|text| text.split(' ').collect::<Vec<_>>());
        let shared = shared_at_ends(&these, &those);
        let has_one_value =
            shared >= MIN_SHARED_WORDS && shared + 1 >= these.len().max(those.len());
        this == that || (has_one_value && these[0] != "you")
    }
}

fn shared_at_ends<T: PartialEq>(this: &[T], that: &[T]) -> usize {
    let start = this.iter().zip(that).take_while(|(a, b)| a == b).count();
    let ends = this[start..].iter().rev().zip(that[start..].iter().rev());
    start + ends.take_while(|(a, b)| a == b).count()
}

#[derive(PartialEq)]
pub struct Profile {
    /// Who the instructions say that it is.
    pub role: Option<String>,
    lines: Vec<Line>,
    /// Sorted.
    pub tools: Vec<Text>,
}

impl Profile {
    pub fn new(instructions: &str, tools: &[Text]) -> Self {
        let (start, rest) =
            instructions.split_at(instructions.floor_char_boundary(READ_AT_EACH_END_BYTES));
        let end =
            &rest[rest.floor_char_boundary(rest.len().saturating_sub(READ_AT_EACH_END_BYTES))..];
        let instructions = [start, end].concat();
        let mut tools = tools.to_vec();
        tools.sort_unstable();
        let sentences = instructions.lines().flat_map(sentences);
        let role = sentences.clone().find_map(names::role_in);
        Self { role, lines: sentences.flat_map(lines_of).collect(), tools }
    }

    /// The sentences of the instructions, with the filled-in values removed.
    pub fn sentences(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().filter(|line| matches!(line, Line::Sentence(_))).map(Line::text)
    }

    pub fn has_role_of(&self, other: &Self) -> bool {
        self.role.as_ref().zip(other.role.as_ref()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    }

    pub fn is_of_same_agent(&self, other: &Self) -> bool {
        let both_have_roles = self.role.is_some() && other.role.is_some();
        let shared = self.tools.iter().filter(|tool| other.tools.contains(tool)).count();
        let fewer = self.tools.len().min(other.tools.len());
        if (both_have_roles && !self.has_role_of(other)) || (fewer > 0 && shared == 0) {
            return false;
        }
        // One agent's tools or its instructions may vary. Both may vary only if it states its role.
        let has_same_tools = self.tools == other.tools || (both_have_roles && shared == fewer);
        self.lines == other.lines || (has_same_tools && self.has_template_of(other))
    }

    fn has_template_of(&self, other: &Self) -> bool {
        if self.sentences().next() != other.sentences().next() {
            // The material may come first, and the instructions then refer to it.
            let from_end = self.lines.iter().rev().zip(other.lines.iter().rev());
            let mut after = from_end.take_while(|(a, b)| a == b);
            return after.any(|(line, _)| line.mentions(&OF_MATERIAL) || line.mentions(&["above"]));
        }
        let common = self.lines.iter().zip(&other.lines).take_while(|(a, b)| a == b).count();
        let before = &self.lines[..common];
        let is_heading =
            |line: &Line| matches!(line, Line::Heading(_)) && !line.mentions(&OF_PURPOSE);
        let differs_in_material = before.last().is_some_and(is_heading)
            || before.iter().any(|line| line.mentions(&OF_MATERIAL));
        differs_in_material || self.is_part_of(other) || other.is_part_of(self)
    }

    /// Whether `other` has a similar line for each line here. Lines about the user need no match.
    fn is_part_of(&self, other: &Self) -> bool {
        let is_found = |line: &Line| other.lines.iter().any(|it| it.resembles(line));
        self.lines.iter().all(|line| line.is_about_user() || is_found(line))
    }
}

/// Splits `line` into sentences. A full stop inside a number or an address does not end one.
fn sentences(line: &str) -> impl Iterator<Item = &str> + Clone {
    let mut rest = line.trim();
    std::iter::from_fn(move || {
        let ends = rest.match_indices(SENTENCE_ENDS).map(|(at, mark)| (at + mark.len(), mark));
        let end = ends
            .filter(|(end, mark)| !mark.is_ascii() || rest[*end..].starts_with(' '))
            .find(|(end, _)| !is_title(&rest[..*end]));
        let (sentence, after) = rest.split_at(end.map_or(rest.len(), |(end, _)| end));
        rest = after.trim_start();
        (!sentence.is_empty()).then_some(sentence)
    })
}

/// Whether `text` ends with a title or an initial, as in `Dr.` or `J.`
fn is_title(text: &str) -> bool {
    let word = text.rsplit(' ').next().unwrap_or_default();
    ["Mr.", "Mrs.", "Ms.", "Dr.", "Prof.", "St."].contains(&word)
        || (word.len() == "J.".len() && word.starts_with(char::is_uppercase))
}

/// The lines that a sentence adds to a profile: none for a statement of fact, two for
/// `Heading: text`, and otherwise one.
fn lines_of(sentence: &str) -> impl Iterator<Item = Line> {
    let (heading, text) = match sentence.split_once(": ") {
        _ if is_fact(sentence) => ("", ""),
        Some(both) => both,
        None if sentence.starts_with(['#', '<']) || sentence.ends_with([':', '：']) => {
            (sentence, "")
        }
        None => ("", sentence),
    };
    let lines = [Line::Heading(without_values(heading)), Line::Sentence(without_values(text))];
    lines.into_iter().filter(|line| !line.text().is_empty())
}

/// Whether `sentence` states a fact, such as `The user is alice.`, `Plan: gold` or anything short
/// with a date in it.
fn is_fact(sentence: &str) -> bool {
    let plain = sentence.to_lowercase();
    let words: Vec<_> = plain.split_whitespace().take(MAX_FACT_WORDS + 1).collect();
    let is_verb = |word: &&str| matches!(*word, "is" | "it's") || word.ends_with(':');
    let verb = words.iter().position(is_verb).filter(|verb| verb + 1 < words.len());
    let tells_purpose = plain.contains("you are ")
        || words[..verb.map_or(0, |verb| verb + 1)].iter().any(|word| {
            let word = word.trim_matches(|c: char| !c.is_alphabetic());
            OF_PURPOSE.contains(&word) || OF_MATERIAL.contains(&word)
        });
    let has_date = sentence.bytes().filter(u8::is_ascii_digit).count() >= DIGITS_IN_DATE;
    words.len() <= MAX_FACT_WORDS && !tells_purpose && (has_date || verb.is_some())
}

/// `text` in lower case, without what looks like a filled-in value: numbers, addresses, quoted
/// words, and capitalized words after the first.
fn without_values(text: &str) -> String {
    let words = text.split_whitespace().filter(|word| word.contains(char::is_alphanumeric));
    let kept = words.enumerate().filter_map(|(place, word)| {
        let bare = word.trim_matches(|c: char| !c.is_alphanumeric());
        let is_value = word.starts_with(['"', '\'', '`'])
            || bare.contains(|c: char| c.is_numeric() || "@/".contains(c))
            || names::is_possessive(bare)
            || (place > 0 && bare.starts_with(char::is_uppercase));
        (!is_value).then(|| bare.to_lowercase())
    });
    let mut kept: Vec<_> = kept.collect();
    // Drop `a` and `an`, which depend on the value: `a Swede`, `an Italian`.
    kept.retain(|word| !matches!(word.as_str(), "a" | "an"));
    kept.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: (&str, &[&str]), b: (&str, &[&str])) -> bool {
        let [a, b] = [a, b].map(|(text, tools)| {
            Profile::new(text, &tools.iter().copied().map(Into::into).collect::<Vec<Text>>())
        });
        assert_eq!(a.is_of_same_agent(&b), b.is_of_same_agent(&a));
        a.is_of_same_agent(&b)
    }

    #[test]
    fn what_is_filled_into_a_template_makes_no_new_agent() {
        for (template, one, other) in [
            ("Help with orders. Today is {}.", "Monday, 4 January", "Friday, 2 April"),
            (
                "{}. Help with orders.",
                "Nous sommes le lundi 4 mai 2027",
                "Nous sommes le 2 juin 2027",
            ),
            ("The user's name is {}. Help them.", "alice", "robert de niro"),
            ("You are {}'s assistant.", "Alice", "Bob"),
            ("You are talking to {}. Be kind.", "Dr. Ada King", "Bob"),
            ("You are a support agent for {}.", "Acme", "Big Box Ltd"),
            ("Help {} with an order.", "ada@example.com", "Émile"),
            ("User: {}\nBook the trip.", "ada", "bo"),
            ("Book the trip. Call the user {} at all times.", "ada", "bo"),
            ("Answer briefly.{}", "", " The user prefers French and has two open tickets."),
            ("Answer from this context.\n\n{}", "Cats sleep a lot. They purr.", "Rome fell."),
            ("Answer briefly.\n<facts>\n{}\n</facts>", "Cats sleep a lot.", "Rome fell long ago."),
            (
                "<documents>\n{}\n</documents>\nAnswer from the documents.",
                "Cats purr.",
                "Rome fell.",
            ),
            ("{}\n\nAnswer from the text above.", "Cats purr.", "Rome fell."),
            ("Book the trip. The user {}.", "likes trains", "has asked us never to fly"),
            ("你是客服。用户的名字是{}。", "张三", "李四"),
        ] {
            let [one, other] = [one, other].map(|value| template.replace("{}", value));
            assert!(same((&one, &[]), (&other, &[])), "{one} / {other}");
        }
    }

    #[test]
    fn another_purpose_makes_another_agent_even_after_the_same_preamble() {
        for (template, one, other) in [
            ("You are the {} agent.", "billing", "shipping"),
            ("You are {}. Keep to the rules of the house, and be brief.", "Billing", "Triage"),
            ("You handle {} questions.", "billing", "shipping"),
            ("Today is 2027-01-04. {} a poem.", "Write", "Criticise"),
            ("You are a helpful assistant. {}", "Summarise the text.", "Find the mistakes in it."),
            ("Your task is to {} the code.", "write", "review"),
            ("Work with the team.\n## Task\n{}", "Plan the trip.", "Check every price twice."),
            ("Role: {}\nKeep to the rules of the house, and be brief.", "Writer", "Editor"),
            (
                "Work with the others. Say FINAL ANSWER when done. You can only {}.",
                "research",
                "code",
            ),
            ("You are a debater. Argue {} the motion. Keep it short.", "in favour of", "against"),
            ("{}", "", "Name the conversation."),
        ] {
            let [one, other] = [one, other].map(|value| template.replace("{}", value));
            assert!(!same((&one, &[]), (&other, &[])), "{one} / {other}");
        }
    }

    #[test]
    fn tools_may_come_and_go_but_a_wholly_other_set_is_another_agent_s() {
        let text = "Solve the task.";
        assert!(same((text, &["search", "book"]), (text, &["book", "pay"])));
        assert!(same((text, &["search"]), (text, &[])));
        assert!(!same((text, &["search"]), (text, &["pay"])));
        let longer = "Solve the task. Never pay twice.";
        assert!(!same((text, &["search", "book"]), (longer, &["search", "pay"])));
    }
}
