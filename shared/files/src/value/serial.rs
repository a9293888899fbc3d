//! Dates as Excel keeps them: a count of days, which a CSV file gets if the cells have lost their format.

use std::ops::RangeInclusive;

use chrono::{NaiveDate, TimeDelta};

use super::Moment;

/// The value of `date_format` that reads them.
pub const FORMAT: &str = "excel";
pub const ADVICE: &str = "looks like a date as Excel stores it, in days since 1900. Set `date_format=excel`";

/// From 1927 to 2119.
const LIKELY_DAYS: RangeInclusive<f64> = 10_000.0..=80_000.0;
/// 1970. A column that never reaches it may as well count days since then.
pub const RECENT_DAY: f64 = 25_569.0;
/// Excel takes 1900 for a leap year, so the days before its March are off by one. It ends with the year 9999.
const VALID_DAYS: RangeInclusive<f64> = 61.0..=2_958_466.0;

const DATE_WORDS: [&str; 9] =
    ["date", "datetime", "timestamp", "datum", "fecha", "dob", "birthday", "birthdate", "deadline"];

/// With either decimal mark.
pub fn days(text: &str) -> Option<f64> {
    text.replacen(',', ".", 1).parse().ok().filter(|days| VALID_DAYS.contains(days))
}

pub fn is_likely(text: &str) -> bool {
    days(text).is_some_and(|days| LIKELY_DAYS.contains(&days))
}

/// To the second, since a file has only some of the fraction's digits.
pub fn moment(text: &str) -> Option<Moment> {
    let (days, day_zero) = (days(text)?, NaiveDate::from_ymd_opt(1899, 12, 30)?.and_hms_opt(0, 0, 0)?);
    let local = day_zero + TimeDelta::seconds((days * 86_400.0).round() as i64);
    Some(Moment { local, offset: None, has_time: days.fract() != 0.0 })
}

/// `Order Date`, `shipDate` and `created_at` do. `date_id` and `updates` do not.
pub fn says_date(name: &str) -> bool {
    let mut spaced = String::new();
    for (letter, before) in name.chars().zip(" ".chars().chain(name.chars())) {
        spaced.extend((letter.is_uppercase() && before.is_lowercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
    }
    let words: Vec<_> = spaced.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    match words[..] {
        ["day"] | [_, .., "at" | "on"] => true,
        [.., "id" | "key" | "sk" | "count"] | [.., "to", "date"] => false,
        _ => words.iter().any(|word| DATE_WORDS.contains(word) || word.ends_with("datum")),
    }
}
