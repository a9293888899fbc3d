//! DataFusion's errors in Elasticsearch's shape.

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Column, DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;
use sluicer_error::{Error, Kind};
use sluicer_files::nearest;

use crate::syntax::MAX_NESTING;

/// The statement is well formed, but cannot be run on these indices.
pub(crate) fn verification(reason: impl Into<String>) -> Error {
    Error::invalid("verification_exception", reason)
}

pub(crate) fn parsing(reason: impl Into<String>) -> Error {
    Error::invalid("parsing_exception", reason)
}

/// A value turned out not to suit the statement.
pub(crate) fn bad_value(reason: impl Into<String>) -> Error {
    Error::invalid("invalid_argument_exception", reason)
}

pub(crate) fn overflow(what: impl std::fmt::Display, data_type: &DataType) -> Error {
    let (name, wider) = match data_type {
        DataType::Int64 => ("a long", "DECIMAL(38, 0) or DOUBLE"),
        DataType::UInt64 => ("an unsigned long", "DECIMAL(38, 0) or DOUBLE"),
        own if own.is_integer() => ("its type of integer", "BIGINT"),
        own if own.is_decimal() => ("a decimal", "DOUBLE"),
        _ => ("an interval", "DOUBLE"),
    };
    let reason = format!("overflow: {what} is too large for {name}; CAST its terms to {wider}");
    Error::invalid("arithmetic_exception", reason)
}

pub(crate) fn too_much_memory(problem: impl std::fmt::Display) -> Error {
    let reason = format!("[request] Data too large, {problem}");
    Error::new(Kind::Overloaded, "circuit_breaking_exception", reason).with("durability", "TRANSIENT")
}

/// Carries one of our errors through a plan.
pub(crate) fn into_plan(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn from_parser(error: ParserError) -> Error {
    match error {
        ParserError::TokenizerError(reason) | ParserError::ParserError(reason) => parsing(reason),
        ParserError::RecursionLimitExceeded => {
            parsing(format!("the statement is nested more than [{MAX_NESTING}] levels deep"))
        }
    }
}

pub(crate) fn from_plan(error: DataFusionError) -> Error {
    let root = error.find_root();
    let reason = root.message();
    match root {
        DataFusionError::External(cause) => cause.downcast_ref().cloned().unwrap_or_else(|| bad_value(reason)),
        DataFusionError::SQL(cause, _) => from_parser((**cause).clone()),
        DataFusionError::SchemaError(cause, _) => match &**cause {
            SchemaError::FieldNotFound { field, valid_fields } => {
                unknown_column(field, valid_fields).with("column", field.flat_name())
            }
            _ => verification(reason),
        },
        DataFusionError::Plan(_) | DataFusionError::NotImplemented(_) => verification(reason),
        DataFusionError::ResourcesExhausted(_) => {
            too_much_memory(format_args!("the query needs more memory than it may use: {reason}"))
        }
        DataFusionError::ArrowError(cause, _) => match &**cause {
            ArrowError::DivideByZero => Error::invalid("arithmetic_exception", "/ by zero"),
            ArrowError::ArithmeticOverflow(_) => Error::invalid("arithmetic_exception", reason),
            ArrowError::IoError(..) => Error::internal(reason),
            _ => bad_value(reason),
        },
        DataFusionError::Execution(_) => bad_value(reason),
        _ => Error::internal(reason),
    }
}

fn unknown_column(column: &Column, known: &[Column]) -> Error {
    let name = column.flat_name();
    let close_to = |own| nearest(own, known.iter().map(|other| &*other.name)).filter(|found| found.is_close);
    match close_to(&name).or_else(|| close_to(&column.name)) {
        Some(found) => verification(format!("Unknown column [{name}], did you mean [{}]?", found.name)),
        None => verification(format!("Unknown column [{name}]")),
    }
}
