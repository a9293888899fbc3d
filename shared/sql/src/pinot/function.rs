//! A described function as a DataFusion function over whole batches.
//!
//! During ingestion, a call that runs by row has each row's number as a last argument, and fails with all its bad rows
//! at once. So the caller knows which rows to leave out, even where `CASE` passed on only some.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DataFusionError, Result, ScalarValue, internal_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use sluicer_error::Error;

use super::columns::{Builder, Cells};
use super::functions::{GROUPS, INNER, SUMMARIES};
use super::spec::{ByRow, Row, Shape, Spec, canonical};
use super::value::Value;
use crate::error::{bad_value, into_plan, too_much_memory};

/// Keeps these names apart from DataFusion's.
pub(super) const PREFIX: &str = "pinot_";
/// The most that a call may make of one batch.
const MAX_BATCH_BYTES: usize = 128 << 20;

/// By canonical name: the name as the manual has it, the function and the variant.
static BY_NAME: LazyLock<HashMap<String, (&str, &Spec, usize)>> = LazyLock::new(|| {
    let specs = GROUPS.iter().copied().flatten().chain(INNER);
    specs
        .flat_map(|spec| spec.usage.names().map(move |(name, variant)| (canonical(name), (name, spec, variant))))
        .collect()
});

#[derive(Clone, Debug)]
pub(super) struct Function {
    name: String,
    pub shown: &'static str,
    pub spec: &'static Spec,
    pub variant: usize,
    pub is_ingestion: bool,
    /// Known once the call has been lowered.
    pub output: Option<DataType>,
}

/// The rows of a batch that a call failed on.
#[derive(Debug)]
pub(super) struct Failures(pub Vec<(usize, Error)>);

impl Function {
    pub fn named(name: &str, is_ingestion: bool) -> Option<Self> {
        let name = canonical(name);
        let &(shown, spec, variant) = BY_NAME.get(&name)?;
        Some(Self { name: format!("{PREFIX}{name}"), shown, spec, variant, is_ingestion, output: None })
    }

    /// The type becomes part of the name, since the optimizer takes two calls with one name for the same.
    pub fn with_output(self, output: DataType) -> Self {
        Self { name: format!("{}:{output}", self.name), output: Some(output), ..self }
    }

    pub fn shape<'s>(&self, types: Vec<DataType>, constants: impl Iterator<Item = Option<&'s ScalarValue>>) -> Shape {
        let constants = constants.map(|own| own.filter(|own| !own.is_null()).map(ScalarValue::to_string)).collect();
        Shape { variant: self.variant, is_ingestion: self.is_ingestion, types, constants }
    }

    pub fn returns(&self, shape: &Shape) -> Result<DataType> {
        let data_type = (self.spec.returns)(shape).map_err(|cause| into_plan(self.explain(cause)))?;
        Ok(if data_type.is_null() { DataType::Utf8 } else { data_type })
    }

    pub fn explain(&self, cause: Error) -> Error {
        match self.shown.starts_with('$') {
            true => cause,
            false => {
                Error::new(cause.kind(), cause.error_type().to_owned(), format!("{}: {}", self.shown, cause.reason()))
            }
        }
    }

    fn run(&self, body: ByRow, args: &[(Cells, bool)], rows: usize, output: &DataType) -> Result<Builder> {
        let (numbers, args) = match args.split_last() {
            Some(((numbers, _), args)) if self.is_ingestion => (Some(numbers), args),
            _ => (None, args),
        };
        let mut values: Vec<_> =
            args.iter().map(|(cells, varies)| if *varies { Value::Null } else { cells.get(0) }).collect();
        let (compiled, mut built, mut failures) =
            (RefCell::new(vec![None; args.len()]), Builder::new(output), Vec::new());
        for row in 0..rows {
            for (value, (cells, _)) in values.iter_mut().zip(args).filter(|(_, (_, varies))| *varies) {
                *value = cells.get(row);
            }
            let mut result = match self.spec.sees_nulls || !values.iter().any(Value::is_null) {
                true => body(Row {
                    variant: self.variant,
                    is_ingestion: self.is_ingestion,
                    args: &values,
                    compiled: &compiled,
                }),
                false => Ok(Value::Null),
            };
            let pushed = match &mut result {
                Ok(value) => value.convert_to(output).map(|()| built.push(value)),
                Err(cause) => Err(cause.clone()),
            };
            if let Err(cause) = pushed {
                match numbers.and_then(|own| own.get(row).whole()) {
                    Some(number) => failures.push((number as usize, self.blame(&cause))),
                    None => return Err(into_plan(self.blame(&cause))),
                }
            }
            check_batch(self.shown, built.bytes())?;
        }
        if failures.is_empty() { Ok(built) } else { Err(DataFusionError::External(Box::new(Failures(failures)))) }
    }

    fn blame(&self, cause: &Error) -> Error {
        self.explain(bad_value(cause.reason()))
    }
}

/// The function that has this name in a query's plan.
pub(crate) fn lowered_function(name: &str) -> Option<ScalarUDF> {
    let Some((own, output)) = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once(':')) else {
        return SUMMARIES.iter().find(|function| function.name() == name).cloned();
    };
    Some(Function::named(own, false)?.with_output(output.parse().ok()?).into())
}

#[inline]
pub(super) fn check_batch(function: &str, bytes: usize) -> Result<()> {
    let problem = || format!("[{function}] would make more than [{MAX_BATCH_BYTES}] bytes at once");
    if bytes > MAX_BATCH_BYTES { Err(into_plan(too_much_memory(problem()))) } else { Ok(()) }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    /// The speller has counted the arguments, and each row converts its own.
    fn signature(&self) -> &Signature {
        static ANYTHING: LazyLock<Signature> = LazyLock::new(|| {
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Stable)
        });
        &ANYTHING
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of [{}] follows from its fields", self.shown)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let types = || args.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let data_type = match &self.output {
            Some(known) => known.clone(),
            None => self.returns(&self.shape(types(), args.scalar_arguments.iter().copied()))?,
        };
        Ok(Arc::new(Field::new(self.name(), data_type, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some(body) = self.spec.by_row else { return plan_err!("[{}] cannot be used here", self.shown) };
        let varies = |arg: &ColumnarValue| matches!(arg, ColumnarValue::Array(_));
        let args = call.args.iter().map(|arg| Ok((Cells::new(&arg.clone().into_array(1)?)?, varies(arg))));
        let args = args.collect::<Result<Vec<_>>>()?;
        let any_varies = call.args.iter().any(varies);
        let (rows, output) = (if any_varies { call.number_rows } else { 1 }, call.return_type());
        let array = self.run(body, &args, rows, output)?.finish(output)?;
        Ok(if any_varies { array.into() } else { ScalarValue::try_from_array(&array, 0)?.into() })
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.is_ingestion) == (&other.name, other.is_ingestion)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] rows failed", self.0.len())
    }
}

impl std::error::Error for Failures {}
