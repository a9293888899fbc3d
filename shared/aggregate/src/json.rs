//! Writes JSON text directly, because a pivot writes millions of small documents.

use serde_json::Value;
use sluicer_document::JavaDouble;
use sluicer_document::json::write_str;

/// Places the commas itself. The caller gives each key one value.
pub(crate) struct Json<'a>(pub &'a mut Vec<u8>);

impl Json<'_> {
    pub fn raw(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    /// Starts the next item of a list.
    pub fn item(&mut self) -> &mut Self {
        if matches!(self.0.last(), Some(b'{' | b'[')) { self } else { self.raw(",") }
    }

    pub fn key(&mut self, key: &str) -> &mut Self {
        self.item().text(key).raw(":")
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        write_str(self.0, text);
        self
    }

    pub fn integer(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    /// Elasticsearch writes what is not finite as a string.
    pub fn double(&mut self, number: f64) -> &mut Self {
        if number.is_finite() { self.value(&number.into()) } else { self.text(&JavaDouble(number).to_string()) }
    }

    /// NaN stands for no value.
    pub fn double_or_null(&mut self, number: f64) -> &mut Self {
        if number.is_nan() { self.raw("null") } else { self.double(number) }
    }

    pub fn value(&mut self, value: &Value) -> &mut Self {
        serde_json::to_writer(&mut *self.0, value).expect("a JSON value can be written to memory");
        self
    }
}
