//! Porter's stemming algorithm (1980), with the two later rules that Lucene has: `bli` and `logi`.

const DERIVATIONS: [(&str, &str); 21] = [
    ("ational", "ate"),
    ("tional", "tion"),
    ("enci", "ence"),
    ("anci", "ance"),
    ("izer", "ize"),
    ("bli", "ble"),
    ("alli", "al"),
    ("entli", "ent"),
    ("eli", "e"),
    ("ousli", "ous"),
    ("ization", "ize"),
    ("ation", "ate"),
    ("ator", "ate"),
    ("alism", "al"),
    ("iveness", "ive"),
    ("fulness", "ful"),
    ("ousness", "ous"),
    ("aliti", "al"),
    ("iviti", "ive"),
    ("biliti", "ble"),
    ("logi", "log"),
];

const ADJECTIVES: [(&str, &str); 7] =
    [("icate", "ic"), ("ative", ""), ("alize", "al"), ("iciti", "ic"), ("ical", "ic"), ("ful", ""), ("ness", "")];

const ENDINGS: [&str; 19] = [
    "al", "ance", "ence", "er", "ic", "able", "ible", "ant", "ement", "ment", "ent", "ion", "ou", "ism", "ate", "iti",
    "ous", "ive", "ize",
];

/// Stems a lowercase word in place.
pub(super) fn stem(word: &mut String) {
    if word.chars().nth(2).is_none() {
        return;
    }
    replace_suffix(word, &[("sses", "ss"), ("ies", "i"), ("ss", "ss"), ("s", "")], |_| true);
    drop_verb_ending(word);
    replace_suffix(word, &[("y", "i")], has_vowel);
    replace_suffix(word, &DERIVATIONS, |stem| measure(stem) > 0);
    replace_suffix(word, &ADJECTIVES, |stem| measure(stem) > 0);
    let is_ion = word.ends_with("ion");
    replace_suffix(word, &ENDINGS.map(|ending| (ending, "")), |stem| {
        measure(stem) > 1 && (!is_ion || stem.ends_with(['s', 't']))
    });
    replace_suffix(word, &[("e", "")], |stem| measure(stem) > 1 || (measure(stem) == 1 && !ends_short(stem)));
    if word.ends_with("ll") && measure(word) > 1 {
        word.pop();
    }
}

/// Only the first rule whose suffix fits is tried.
fn replace_suffix(word: &mut String, rules: &[(&str, &str)], allowed: impl Fn(&str) -> bool) -> bool {
    let rule = rules.iter().find_map(|(suffix, replacement)| Some((word.strip_suffix(suffix)?, replacement)));
    let Some((stem, replacement)) = rule.filter(|(stem, _)| allowed(stem)) else { return false };
    word.replace_range(stem.len().., replacement);
    true
}

fn drop_verb_ending(word: &mut String) {
    if word.ends_with("eed") {
        replace_suffix(word, &[("eed", "ee")], |stem| measure(stem) > 0);
    } else if replace_suffix(word, &[("ed", ""), ("ing", "")], has_vowel) {
        let mut last = word.chars().rev();
        let doubled = last.next() == last.next() && vowels(word).last() == Some(false);
        if doubled && !word.ends_with(['l', 's', 'z']) {
            word.pop();
        } else if ["at", "bl", "iz"].iter().any(|end| word.ends_with(end)) || (measure(word) == 1 && ends_short(word)) {
            word.push('e');
        }
    }
}

/// Whether each letter is a vowel. A `y` is one after a consonant.
fn vowels(word: &str) -> impl Iterator<Item = bool> {
    word.chars().scan(true, |vowel, letter| {
        *vowel = "aeiou".contains(letter) || (letter == 'y' && !*vowel);
        Some(*vowel)
    })
}

fn has_vowel(word: &str) -> bool {
    vowels(word).any(|vowel| vowel)
}

/// How often a consonant follows a vowel.
fn measure(word: &str) -> usize {
    vowels(word).zip(vowels(word).skip(1)).filter(|&(first, second)| first && !second).count()
}

/// Consonant, vowel, consonant, as in `hop`.
fn ends_short(word: &str) -> bool {
    let last_three = vowels(word).fold([true; 3], |[_, second, third], vowel| [second, third, vowel]);
    last_three == [false, true, false] && !word.ends_with(['w', 'x', 'y'])
}
