//! `TO_TIMESTAMP` and its forms for other units, as DataFusion documents them.
//!
//! Its own reads whole seconds as a clock in the session's zone, and not as time since the epoch. It also leaves the zone
//! out of what it makes of a column of text, which then fits no plan.

use std::sync::Arc;

use datafusion::arrow::array::make_array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

const NAME: &str = "to_timestamp";

/// Any other function stays as it is.
pub(crate) fn keep_instants(inner: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    if inner.name().starts_with(NAME) { Arc::new(ToTimestamp(inner).into()) } else { inner }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToTimestamp(Arc<ScalarUDF>);

impl ScalarUDFImpl for ToTimestamp {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn with_updated_config(&self, config: &ConfigOptions) -> Option<ScalarUDF> {
        self.0.inner().with_updated_config(config).map(|inner| Self(inner.into()).into())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // Decimals are read rightly, and refused if they are out of range.
        if let Some(seconds) = call.args.first_mut().filter(|own| self.name() == NAME && own.data_type().is_numeric()) {
            *seconds = seconds.cast_to(&DataType::Decimal128(38, 9), None)?;
        }
        let promised = call.return_type().clone();
        Ok(match self.0.inner().invoke_with_args(call)? {
            ColumnarValue::Array(times) => {
                make_array(times.to_data().into_builder().data_type(promised).build()?).into()
            }
            scalar => scalar,
        })
    }
}
