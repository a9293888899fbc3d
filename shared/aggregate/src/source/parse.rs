//! Reads a source's options, and settles its type and format.

use std::sync::Arc;

use serde_json::Value;
use sluicer_datetime::{DateFormat, Locale, Zone};
use sluicer_error::{Error, Result};
use sluicer_mapping::Field;
use sluicer_painless::{Context, ScriptSpec};

use super::value_type::Ends;
use super::{Source, ValueType, check_aggregatable};
use crate::compile::{Compiler, Request};
use crate::format::Format;

/// The values that an aggregation works on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Accept {
    Anything,
    /// Whatever has an order.
    Terms,
    Numbers,
    NumbersOrRanges,
    Dates,
    DatesOrRanges,
    Ips,
    Points,
}

impl Accept {
    fn allows(self, value_type: ValueType) -> bool {
        match (self, value_type) {
            (Self::Anything, _) | (Self::Ips, ValueType::Ip) | (Self::Points, ValueType::Point) => true,
            (Self::NumbersOrRanges, ValueType::Range(ends)) => matches!(ends, Ends::Longs | Ends::Doubles),
            (Self::DatesOrRanges, ValueType::Range(ends)) => ends == Ends::Dates,
            (Self::Terms, _) => !matches!(value_type, ValueType::Point | ValueType::Range(_)),
            (Self::Ips | Self::Points, _) => false,
            _ => value_type.is_numeric(),
        }
    }

    /// The type of a script's values, or of a field that is not mapped.
    fn default_type(self) -> ValueType {
        match self {
            Self::Anything | Self::Terms => ValueType::Text,
            Self::Numbers | Self::NumbersOrRanges => ValueType::Double,
            Self::Dates | Self::DatesOrRanges => ValueType::Date,
            Self::Ips => ValueType::Ip,
            Self::Points => ValueType::Point,
        }
    }
}

impl Source {
    /// A field as it is. `fallback` is its type if no index maps it.
    pub fn of_field(field: Option<String>, fallback: ValueType, compiler: &mut Compiler) -> Result<Self> {
        let mapped = field.as_ref().map(|field| compiler.schema.fields(field)).unwrap_or_default();
        mapped.iter().try_for_each(|field| check_aggregatable(field))?;
        let value_type = common_type(&mapped)?;
        compiler.needs.value_types.extend(field.clone().zip(value_type.map(ValueType::name)));
        Ok(Self {
            field,
            mapped,
            scope: compiler.scope.clone(),
            script: None,
            missing: None,
            value_type: value_type.unwrap_or(fallback),
            format: Format::Raw,
            date_format: None,
            zone: Zone::UTC,
            lexicon: None,
            now: compiler.schema.now().timestamp_millis(),
        })
    }

    /// The source of one clause of a `sort`.
    pub fn for_sort(field: String, missing: Option<Value>, request: &mut Request) -> Result<Self> {
        let is_script = field == "_script";
        let type_name = request.options.string(if is_script { "type" } else { "unmapped_type" })?;
        let fallback = type_name.as_deref().and_then(ValueType::named).unwrap_or(ValueType::Text);
        let mut source = Self::of_field(Some(field.clone()).filter(|_| !is_script), fallback, request.compiler)?;
        if is_script {
            let spec = ScriptSpec::parse(request.required("script")?)?;
            source.script = Some(request.compiler.script(&spec, SCRIPT_CONTEXT, &[])?);
        } else if source.mapped.is_empty() && type_name.is_none() && !request.is_transform() {
            let reason = format!("No mapping found for [{field}] in order to sort on");
            return Err(Error::invalid("query_shard_exception", reason));
        }
        request.options.refuse(&["format"])?;
        source.complete(Accept::Terms, missing, request)
    }

    fn complete(mut self, accept: Accept, missing: Option<Value>, request: &mut Request) -> Result<Self> {
        if !accept.allows(self.value_type) {
            let type_name = self.mapped.first().map_or(self.value_type.name(), |field| field.field_type.name());
            let (field, kind) = (self.field.as_deref().unwrap_or("script"), request.kind);
            let reason = format!("Field [{field}] of type [{type_name}] is not supported for aggregation [{kind}]");
            return Err(Error::illegal_argument(reason));
        }
        if let Some(zone) = request.options.string("time_zone")? {
            self.zone =
                zone.parse().map_or_else(|_| Zone::parse(&zone), |hours: i32| Zone::parse(&format!("{hours:+}")))?;
        }
        self.format = self.choose_format(accept, request)?;
        self.missing = missing.map(|missing| self.parse(&missing)).transpose()?;
        Ok(self)
    }

    fn choose_format(&mut self, accept: Accept, request: &mut Request) -> Result<Format> {
        let pattern = request.options.string("format")?;
        let is_date = matches!(self.value_type, ValueType::Date | ValueType::DateNanos | ValueType::Range(Ends::Dates));
        // A date histogram of plain numbers has them as keys, but a transform maps those keys as dates.
        let shows_dates =
            is_date || (request.is_transform() && matches!(accept, Accept::Dates | Accept::DatesOrRanges));
        if shows_dates {
            let mapped = || self.mapped.first().and_then(|field| field.date_format().cloned());
            let own = pattern.map(|pattern| DateFormat::compile(&pattern, Locale::ROOT)).transpose()?.or_else(mapped);
            let own = self.date_format.insert(own.unwrap_or_else(DateFormat::default_mapping));
            // A transform's destination has the default date format, whatever the source has.
            let is_stored = request.is_transform() && request.kind != "date_range";
            return Ok(Format::Date(if is_stored { DateFormat::default_mapping() } else { own.clone() }, self.zone));
        }
        Ok(match (pattern.filter(|_| !request.is_transform()), self.value_type) {
            (None, ValueType::Boolean) => Format::Boolean,
            (None, ValueType::Long | ValueType::Unsigned) => Format::Integer,
            (None, _) => Format::Raw,
            (Some(pattern), ValueType::Long | ValueType::Unsigned | ValueType::Double | ValueType::Range(_)) => {
                Format::decimal(&pattern)?
            }
            (Some(_), other) => return Err(request.invalid(format_args!("a [{}] can have no [format]", other.name()))),
        })
    }
}

const SCRIPT_CONTEXT: Context = Context::Search(&["_value"]);

fn common_type(fields: &[Arc<Field>]) -> Result<Option<ValueType>> {
    fields.iter().try_fold(None, |common: Option<ValueType>, field| {
        let own = ValueType::of(field);
        let common = common.unwrap_or(own);
        common.widen(own).map(Some).ok_or_else(|| {
            let (name, one, other) = (&field.name, common.name(), own.name());
            Error::illegal_argument(format!("Field [{name}] is of type [{one}] in one index and [{other}] in another"))
        })
    })
}

impl Request<'_, '_> {
    pub fn source(&mut self, accept: Accept) -> Result<Source> {
        let (field, script) = (self.options.string("field")?, self.script_spec("script")?);
        if field.is_none() && script.is_none() {
            return Err(Error::illegal_argument("Required one of fields [field, script], but none were specified. "));
        }
        let hint = self.options.string("value_type")?.map(|name| ValueType::named(&name).ok_or(name)).transpose();
        let hint = hint.map_err(|name| self.options.error(format_args!("unknown [value_type] [{name}]")))?;
        let mut source = Source::of_field(field, hint.unwrap_or(accept.default_type()), self.compiler)?;
        if source.value_type == ValueType::DateNanos {
            source.value_type = ValueType::Date;
        }
        if let Some(spec) = script {
            source.script = Some(self.compiler.script(&spec, SCRIPT_CONTEXT, &[])?);
            let computes_doubles = matches!(source.value_type, ValueType::Long | ValueType::Unsigned);
            source.value_type = hint.unwrap_or(if computes_doubles { ValueType::Double } else { source.value_type });
        }
        let missing = self.options.take("missing");
        // A whole number cannot stand in for a missing value that has a fraction.
        if source.value_type == ValueType::Long
            && missing.as_ref().and_then(Value::as_f64).is_some_and(|n| n.fract() != 0.0)
        {
            source.value_type = ValueType::Double;
        }
        source.complete(accept, missing, self)
    }

    /// A source whose values become [`Terms`](super::Terms).
    pub fn terms(&mut self, accept: Accept) -> Result<Source> {
        let source = self.source(accept)?;
        let field = source.field.as_ref().filter(|_| source.value_type == ValueType::Text && !source.has_script());
        Ok(Source { lexicon: field.and_then(|field| self.compiler.schema.lexicon(field)), ..source })
    }

    /// A source for a result that a transform stores as a plain number, even if it is one of dates.
    pub fn numbers(&mut self) -> Result<Source> {
        let source = self.source(Accept::Numbers)?;
        Ok(if self.is_transform() { Source { format: Format::Raw, ..source } } else { source })
    }
}
