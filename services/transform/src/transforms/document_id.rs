//! The id of a group's document, made as Elasticsearch makes it, so that a destination can move between the two.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

const SEED: u32 = 19;
const PREFIX_VALUES: usize = 6;

pub struct IdMaker {
    /// The positions of the key's values, in the order of their names.
    order: Vec<usize>,
    encoded: Vec<u8>,
    text: String,
}

impl IdMaker {
    pub fn new<'n>(names: impl Iterator<Item = &'n str>) -> Self {
        let mut named: Vec<_> = names.zip(0..).collect();
        named.sort_unstable();
        Self {
            order: named.into_iter().map(|(_, position)| position).collect(),
            encoded: Vec::new(),
            text: String::new(),
        }
    }

    /// The first byte of each of the first values, and then a hash of them all.
    pub fn id(&mut self, values: &[Value]) -> &str {
        let (mut id, prefix) = ([0; 24], self.order.len().min(PREFIX_VALUES));
        self.encoded.clear();
        for (place, &position) in self.order.iter().enumerate() {
            let start = self.encoded.len();
            encode(&values[position], &mut self.encoded);
            if place < prefix {
                id[place] = self.encoded[start];
            }
            self.encoded.push(b'$');
        }
        let hash = murmur3::murmur3_x64_128_of_slice(&self.encoded, SEED);
        id[prefix..prefix + 16].copy_from_slice(&hash.rotate_left(64).to_be_bytes());
        self.text.clear();
        URL_SAFE_NO_PAD.encode_string(id, &mut self.text);
        &self.text
    }
}

fn encode(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::String(text) if text.is_empty() => out.extend(b"__EMPTY_VALUE__"),
        // Elasticsearch lets these texts collide with a null, an empty text or the next value. No UTF-8 has this byte.
        Value::String(text) if text.contains('$') || text == "__NULL_VALUE__" || text == "__EMPTY_VALUE__" => {
            out.extend(text.bytes().flat_map(|byte| [byte, 0xff]));
        }
        Value::String(text) => out.extend(text.as_bytes()),
        Value::Bool(flag) => out.push((*flag).into()),
        Value::Number(number) => {
            let whole = number.as_i64().map(i64::cast_unsigned).or(number.as_u64());
            out.extend(whole.unwrap_or_else(|| number.as_f64().unwrap_or_default().to_bits()).to_be_bytes());
        }
        _ => out.extend(b"__NULL_VALUE__"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn agrees_with_elasticsearch() {
        assert_eq!(IdMaker::new(["name"].into_iter()).id(&[json!("ritesh")]), "cgLonQhAr4F4jIdeMZApJTsAAAAAAAAA");
    }

    #[test]
    fn follows_the_names_and_tells_all_keys_apart() {
        let id = |names: [&str; 2], values: [Value; 2]| IdMaker::new(names.into_iter()).id(&values).to_owned();
        assert_eq!(id(["a", "b"], [json!(1), json!("x")]), id(["b", "a"], [json!("x"), json!(1)]));
        assert_ne!(id(["a", "b"], [json!("x$x"), json!("x")]), id(["a", "b"], [json!("x"), json!("x$x")]));
        assert_ne!(id(["a", "b"], [json!(null), json!(1)]), id(["a", "b"], [json!("__NULL_VALUE__"), json!(1)]));
    }
}
