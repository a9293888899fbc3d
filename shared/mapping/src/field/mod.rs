//! One mapped field: its parameters, and what they mean for its values.

mod convert;
mod normalizer;
mod query;
mod types;

use std::borrow::Cow;

use serde_json::{Map, Value as Json};
use sluicer_datetime::{DateFormat, Locale};
use sluicer_document::Options;
use sluicer_error::{Error, Result};

pub use convert::address_bits;
pub(crate) use convert::is_fraction;
pub use normalizer::fold_to_ascii;
pub use query::DateContext;
pub use types::FieldType;

use crate::mapping::Settings;
use crate::{Kind, MAPPER_PARSING, Stored, mapper_error};

/// A `flattened` column holds a key, this character and a value.
pub(crate) const FLATTENED_SEPARATOR: char = '\0';

#[derive(Clone, Debug)]
pub struct Field {
    /// The full dotted path. For an alias, that of its target.
    pub name: String,
    /// The name of its column, which a multi-field may share with its parent.
    pub column: String,
    pub field_type: FieldType,
    /// The path of the nearest `nested` object around it.
    pub nested_parent: Option<String>,
    /// Whether a query outside any `nested` query sees it.
    pub in_root: bool,
    /// Longer strings count as absent. [`crate::Column`] applies it.
    pub ignore_above: Option<usize>,
    /// The key that was asked for inside a `flattened` field.
    pub flattened_key: Option<String>,
    /// Whether this is a dynamically mapped `long`, which becomes a `double` when a fraction arrives.
    pub(crate) widens: bool,
    pub(crate) null_value: Option<Stored<'static>>,
    pub(crate) ignore_malformed: bool,
    pub(crate) copy_to: Vec<String>,
    coerce: bool,
    scaling_factor: f64,
    date_format: Option<DateFormat>,
    filters: Vec<normalizer::Filter>,
    /// Everything but `type` and `fields`, without defaults.
    parameters: Map<String, Json>,
}

impl Field {
    /// A field that belongs to no mapping, such as a runtime field, from a definition like `{"type": "long"}`.
    pub fn standalone(name: &str, definition: &Json) -> Result<Self> {
        let mut parameters = Options::new(MAPPER_PARSING, name, definition.clone())?;
        let type_name = parameters.require("type", Options::string)?;
        Self::parse(name, &type_name, parameters.into_rest(), &Settings::default())
    }

    /// A field with no parameters.
    pub fn plain(name: &str, field_type: FieldType) -> Self {
        Self {
            name: name.into(),
            column: name.into(),
            field_type,
            nested_parent: None,
            in_root: true,
            ignore_above: None,
            flattened_key: None,
            widens: false,
            null_value: None,
            ignore_malformed: false,
            copy_to: Vec::new(),
            coerce: true,
            scaling_factor: 1.0,
            date_format: field_type.element().is_date().then(DateFormat::default_mapping),
            filters: Vec::new(),
            parameters: Map::new(),
        }
    }

    pub(crate) fn parse(name: &str, type_name: &str, given: Map<String, Json>, settings: &Settings) -> Result<Self> {
        let Some(field_type) = FieldType::from_name(type_name) else {
            if types::UNSUPPORTED.split(' ').any(|known| known == type_name) {
                return Err(Error::unsupported(format_args!("the type [{type_name}] of field [{name}]")));
            }
            return Err(mapper_error(format!("No handler for type [{type_name}] declared on field [{name}]")));
        };
        let mut field = Self::plain(name, field_type);
        field.parameters = read_parameters(name, field_type, given)?;
        field.apply_parameters(settings).map_err(|cause| {
            mapper_error(format!("Error parsing the mapping of field [{name}]: {}", cause.reason())).caused_by(cause)
        })?;
        Ok(field)
    }

    fn apply_parameters(&mut self, settings: &Settings) -> Result<()> {
        let field_type = self.field_type;
        let flag = |name: &str| self.flag(name).or(settings.mapping(name).filter(|_| field_type.takes(name)));
        let (coerce, ignore_malformed) = (flag("coerce"), flag("ignore_malformed"));
        self.coerce = coerce.unwrap_or(field_type != FieldType::GeoShape);
        self.ignore_malformed = ignore_malformed.unwrap_or(false);
        if field_type.takes("ignore_above") {
            self.ignore_above = self.number("ignore_above").or(settings.mapping("ignore_above"));
        }
        if let Some(Json::Array(targets)) = self.parameter("copy_to") {
            self.copy_to = targets.iter().filter_map(Json::as_str).map(String::from).collect();
        }
        if let Some(name) = self.string("normalizer") {
            self.filters = normalizer::resolve(name, &self.name, settings)?;
        }
        if field_type == FieldType::ScaledFloat {
            let factor = self.parameter("scaling_factor").and_then(Json::as_f64).filter(|&factor| factor > 0.0);
            self.scaling_factor =
                factor.ok_or_else(|| Error::illegal_argument("[scaling_factor] must be a positive number"))?;
        }
        if field_type.element().is_date() {
            let default = match field_type {
                FieldType::DateNanos => "strict_date_optional_time_nanos||epoch_millis",
                _ => DEFAULT_DATE_FORMAT,
            };
            let locale = self.string("locale").map_or(Ok(Locale::ROOT), Locale::parse)?;
            self.date_format = Some(DateFormat::compile(self.string("format").unwrap_or(default), locale)?);
        }
        self.null_value = self.parameter("null_value").map(|value| self.stored(value)).transpose()?;
        Ok(())
    }

    pub fn kind(&self) -> Kind {
        self.field_type.kind()
    }

    /// A parameter as the mapping shows it. Defaults are absent.
    pub fn parameter(&self, name: &str) -> Option<&Json> {
        self.parameters.get(name)
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.parameter(name)?.as_bool()
    }

    fn string(&self, name: &str) -> Option<&str> {
        self.parameter(name)?.as_str()
    }

    pub(crate) fn number(&self, name: &str) -> Option<usize> {
        self.parameter(name)?.as_u64().map(|number| number as usize)
    }

    /// The analyzer that the mapping names. `None` means the index's default.
    pub fn analyzer(&self) -> Option<&str> {
        self.string("analyzer")
    }

    pub fn search_analyzer(&self) -> Option<&str> {
        self.string("search_analyzer").or(self.analyzer())
    }

    /// The format of a date or a date range.
    pub fn date_format(&self) -> Option<&DateFormat> {
        self.date_format.as_ref()
    }

    pub fn constant_value(&self) -> Option<&str> {
        self.string("value")
    }

    /// Whether the mapping says `store: true`.
    /// Whether it is a long that becomes a double when a fraction arrives.
    pub fn widens(&self) -> bool {
        self.widens
    }

    pub fn is_stored(&self) -> bool {
        self.flag("store") == Some(true)
    }

    /// Whether Elasticsearch would let a query use it. Its column exists either way.
    pub fn is_searchable(&self) -> bool {
        let has_doc_values = !self.field_type.is_text() && self.is_aggregatable();
        self.field_type != FieldType::Binary && (self.flag("index") != Some(false) || has_doc_values)
    }

    /// Whether Elasticsearch would let an aggregation or a sort use it.
    pub fn is_aggregatable(&self) -> bool {
        if self.field_type.is_text() {
            return self.flag("fielddata") == Some(true);
        }
        self.flag("doc_values").unwrap_or(self.field_type != FieldType::Binary)
    }

    /// Applies the field's normalizer, if it has one.
    #[inline]
    pub fn normalize<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.filters.iter().fold(Cow::Borrowed(text), |text, filter| Cow::Owned(filter.apply(&text)))
    }

    /// For a field inside a nested object, the column that says which child each value belongs to.
    pub fn owner_column(&self) -> String {
        owner_column(&self.column)
    }

    /// Whether its column holds the document's strings unchanged, so that another such field can share it.
    pub(crate) fn holds_plain_strings(&self) -> bool {
        use FieldType::*;
        matches!(self.field_type, Keyword | Wildcard | Text | MatchOnlyText)
            && self.filters.is_empty()
            && self.null_value.is_none()
    }

    /// The definition, without multi-fields.
    pub fn to_json(&self) -> Map<String, Json> {
        let type_name = ("type".to_owned(), self.field_type.name().into());
        std::iter::once(type_name).chain(self.parameters.clone()).collect()
    }

    /// The same field with one parameter that `apply_parameters` does not look at.
    pub(crate) fn with_parameter(&self, name: &str, value: Json) -> Self {
        let mut field = self.clone();
        field.parameters.insert(name.into(), value);
        field
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (self.field_type, self.widens, &self.parameters) == (other.field_type, other.widens, &other.parameters)
    }

    /// Refuses a new definition that would change the meaning of what is stored.
    pub(crate) fn check_update(&self, update: &Self) -> Result<()> {
        let (name, old_type, new_type) = (&self.name, self.field_type.name(), update.field_type.name());
        if old_type != new_type {
            let reason = format!("mapper [{name}] cannot be changed from type [{old_type}] to [{new_type}]");
            return Err(Error::illegal_argument(reason));
        }
        let sets_constant = |key: &str| key == "value" && self.constant_value().is_none();
        let is_changed = |key: &&String| self.parameter(key) != update.parameter(key);
        let mut changed = self.parameters.keys().chain(update.parameters.keys()).filter(is_changed);
        let Some(key) = changed.find(|key| !types::is_updatable(key) && !sets_constant(key)) else { return Ok(()) };
        let shown = |field: &Self| match (field.parameter(key), field.field_type.default_of(key)) {
            (Some(Json::String(text)), _) => text.clone(),
            (Some(value), _) => value.to_string(),
            (None, default) => default.map_or("default".into(), |flag| flag.to_string()),
        };
        Err(Error::illegal_argument(format!(
            "Mapper for [{name}] conflicts with existing mapper:\n\tCannot update parameter [{key}] from [{}] to [{}]",
            shown(self),
            shown(update)
        )))
    }
}

const DEFAULT_DATE_FORMAT: &str = "strict_date_optional_time||epoch_millis";

pub(crate) fn owner_column(column: &str) -> String {
    // No field's name can start with a dot.
    format!(".owner.{column}")
}

/// Checks each parameter's name and type, and drops those that only repeat a default.
fn read_parameters(name: &str, field_type: FieldType, given: Map<String, Json>) -> Result<Map<String, Json>> {
    let keys: Vec<String> = given.keys().cloned().collect();
    let mut options = Options::new(MAPPER_PARSING, name, given.into())?;
    options.refuse(&["script", "on_script_error"])?;
    let mut parameters = Map::new();
    for key in keys.into_iter().filter(|key| !["script", "on_script_error"].contains(&key.as_str())) {
        if !field_type.takes(&key) {
            let type_name = field_type.name();
            return Err(mapper_error(format!("unknown parameter [{key}] on mapper [{name}] of type [{type_name}]")));
        }
        let default = field_type.default_of(&key);
        let value = match key.as_str() {
            _ if default.is_some() => options.bool(&key)?.filter(|&flag| Some(flag) != default).map(Json::from),
            "coerce" | "ignore_malformed" | "ignore_z_value" => options.bool(&key)?.map(Json::from),
            "ignore_above" | "depth_limit" | "position_increment_gap" => options.usize(&key)?.map(Json::from),
            "scaling_factor" => options.f64(&key)?.map(Json::from),
            "copy_to" => options.strings(&key)?.filter(|targets| !targets.is_empty()).map(Json::from),
            "meta" => {
                options.map(&key)?.filter(|meta| !meta.is_empty()).map(|meta| check_meta(name, meta)).transpose()?
            }
            "null_value" if field_type.kind() != Kind::Text => options.take(&key),
            "fielddata_frequency_filter" | "index_prefixes" | "time_series_dimensions" => options.take(&key),
            _ => options.string(&key)?.filter(|text| key != "format" || text != DEFAULT_DATE_FORMAT).map(Json::from),
        };
        parameters.extend(value.map(|value| (key, value)));
    }
    Ok(parameters)
}

fn check_meta(name: &str, meta: Map<String, Json>) -> Result<Json> {
    match meta.iter().find(|(_, value)| !value.is_string()) {
        Some((key, value)) => {
            Err(mapper_error(format!("[meta] values can only be strings, but [{key}] is {value} for field [{name}]")))
        }
        None => Ok(meta.into()),
    }
}

/// Whether a string has more than `limit` characters, as Java counts them.
#[inline]
pub(crate) fn is_longer(text: &str, limit: usize) -> bool {
    text.len() > limit && (text.is_ascii() || text.encode_utf16().nth(limit).is_some())
}
