//! FLOOR, CEIL and TRUNC of integers, which DataFusion would round to doubles.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{
    Coercion, ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    TypeSignatureClass, Volatility,
};

/// Any other function stays as it is.
pub(crate) fn keep_integers(inner: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    let most_args: usize = match inner.name() {
        "floor" | "ceil" => 1,
        "trunc" => 2,
        _ => return inner,
    };
    let integers = |count| TypeSignature::Coercible(vec![Coercion::new_exact(TypeSignatureClass::Integer); count]);
    let forms = (1..=most_args).map(integers).chain([inner.signature().type_signature.clone()]).collect();
    Arc::new(Whole(inner, Signature::one_of(forms, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Whole(Arc<ScalarUDF>, Signature);

impl ScalarUDFImpl for Whole {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types.first() {
            Some(own) if own.is_integer() => Ok(own.clone()),
            _ => self.0.return_type(types),
        }
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let own = call.args[0].data_type();
        if let Some(places) = call.args.get_mut(1) {
            *places = places.cast_to(&DataType::Int64, None)?;
        }
        if !own.is_integer() {
            return self.0.invoke_with_args(call);
        }
        if call.args.len() == 1 {
            return Ok(call.args.swap_remove(0));
        }
        call.args[0] = call.args[0].cast_to(&DataType::Decimal128(38, 0), None)?;
        self.0.inner().invoke_with_args(call)?.cast_to(&own, None)
    }
}
