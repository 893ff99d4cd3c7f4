//! Normalises the different spellings of a model's name.
//!
//! Only parts that are known not to change the model are removed: a gateway's prefix, a region, a
//! date. There is no prefix matching, so `gpt-5-pro` can never get the price of `gpt-5`.

/// Models with these prefixes run on the user's own machine, so list prices do not apply.
const LOCAL_HOSTS: [&str; 6] =
    ["ollama", "ollama_chat", "lm_studio", "hosted_vllm", "vllm", "llamafile"];
/// Endings that name a release of a model, with `#` for a digit.
const RELEASES: [&str; 5] = ["-20######", "-latest", "-00#", "-preview", "-exp"];
const PREVIEW_DATES: [&str; 3] = ["-##-##", "-##-20##", "-####"];

/// `name` without `ending`, in which `#` stands for any digit.
fn without<'a>(name: &'a str, ending: &str) -> Option<&'a str> {
    let (start, end) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
    let fits = |(given, wanted): (u8, u8)| {
        if wanted == b'#' { given.is_ascii_digit() } else { given == wanted }
    };
    end.bytes().zip(ending.bytes()).all(fits).then_some(start)
}

/// Normalises a name. Names become equal if they differ only in letter case, in `4.5` versus `4-5`,
/// in the format of a date, or in Bedrock's revision suffix.
pub fn canonical(name: &str) -> String {
    let name = name.trim().to_lowercase().replace("%3a", ":").replace("%2f", "/");
    let bytes = name.as_bytes();
    let is_digit = |index: usize| bytes.get(index).is_some_and(u8::is_ascii_digit);
    let respell = |(index, letter): (usize, char)| match letter {
        '.' if index > 0 && is_digit(index - 1) && is_digit(index + 1) => '-',
        '@' if is_digit(index + 1) => '-',
        other => other,
    };
    let name: String = name.char_indices().map(respell).collect();
    let mut name = without_tuning(&name);
    if name.contains('.') {
        name = without(name, ":#").unwrap_or(name);
        // Remove `-v1`, or any `-vN` after a date. Without a date, `-v2` is a different model.
        let dated = without(name, "-v#").filter(|it| without(it, "-20######").is_some());
        name = dated.or(without(name, "-v1")).unwrap_or(name);
    }
    match without(name, "-20##-##-##") {
        Some(start) => format!("{start}-{}", name[start.len()..].replace('-', "")),
        None => name.to_owned(),
    }
}

/// Shortens a fine-tuned model's name, `ft:BASE:OWNER::ID`, to `ft:BASE`. All models tuned from one
/// base have the same price.
fn without_tuning(name: &str) -> &str {
    let base = name.find("ft:").filter(|at| *at == 0 || name[..*at].ends_with(['/', ':']));
    let end = base.and_then(|at| Some(at + 3 + name[at + 3..].find(':')?));
    &name[..end.unwrap_or(name.len())]
}

/// The names under which a list may have the price of a [`canonical`] name, most specific first.
pub fn variants(name: &str) -> impl Iterator<Item = &str> {
    let unprefixed = std::iter::successors(Some(name), |name| without_prefix(name));
    unprefixed.flat_map(|name| std::iter::successors(Some(name), |name| without_release(name)))
}

/// Removes one prefix. It tries one that ends in a slash (`openai/`, `models/`, the start of an
/// ARN), then in a colon (`openai:`), then in a dot (`us.`, `anthropic.`).
fn without_prefix(name: &str) -> Option<&str> {
    let is_word =
        |it: &str| it.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte));
    let by_word = |mark| name.split_once(mark).filter(|(prefix, _)| is_word(prefix));
    let (prefix, rest) = name.split_once('/').or(by_word(':')).or(by_word('.'))?;
    (prefix != "ft" && !LOCAL_HOSTS.contains(&prefix)).then_some(rest)
}

fn without_release(name: &str) -> Option<&str> {
    let is_preview = |start: &&str| start.ends_with("-preview") || start.ends_with("-exp");
    let preview = PREVIEW_DATES.iter().filter_map(|date| without(name, date)).find(is_preview);
    preview.or_else(|| RELEASES.iter().find_map(|ending| without(name, ending)))
}
