//! Floating-point numbers as Java prints them.

use std::fmt;

/// Displays as `Double.toString` does.
pub struct JavaDouble(pub f64);

/// Displays as `Float.toString` does.
pub struct JavaFloat(pub f32);

impl fmt::Display for JavaDouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_number(f, self.0, self.0)
    }
}

impl fmt::Display for JavaFloat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_number(f, self.0, self.0.into())
    }
}

/// Without an exponent.
#[inline]
pub(crate) fn is_written_plainly(number: f64) -> bool {
    number == 0.0 || (1e-3..1e7).contains(&number.abs())
}

fn write_number(f: &mut fmt::Formatter<'_>, number: impl ryu::Float + fmt::UpperExp, wide: f64) -> fmt::Result {
    if wide.is_nan() {
        return f.write_str("NaN");
    }
    if wide.is_infinite() {
        return f.write_str(if wide > 0.0 { "Infinity" } else { "-Infinity" });
    }
    if is_written_plainly(wide) {
        return f.write_str(ryu::Buffer::new().format_finite(number));
    }
    let scientific = format!("{number:E}");
    f.write_str(&if scientific.contains('.') { scientific } else { scientific.replace('E', ".0E") })
}

/// Java's `parseDouble` trims and allows a type suffix, and knows one spelling of each special value.
pub fn parse_java_decimal<T: std::str::FromStr>(text: &str) -> Option<T> {
    let text = text.trim_matches(|character| character <= ' ');
    if matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity") {
        return text.parse().ok();
    }
    let number = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
    number.ends_with(|last: char| last.is_ascii_digit() || last == '.').then(|| number.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_rules_of_double_to_string() {
        let cases = [
            (1.0, "1.0"),
            (-0.0, "-0.0"),
            (0.001, "0.001"),
            (0.00012, "1.2E-4"),
            (9_999_999.5, "9999999.5"),
            (1e7, "1.0E7"),
            (f64::NEG_INFINITY, "-Infinity"),
        ];
        for (number, text) in cases {
            assert_eq!(JavaDouble(number).to_string(), text);
        }
        assert_eq!(JavaFloat(0.1).to_string(), "0.1");
    }
}
