//! Errors between stages. The library passes on only the text of one that is not DataFusion's, so ours travel encoded.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::common::DataFusionError;
use sluicer_error::{Error, Kind};
use sluicer_rpc::{from_status, node_lost, status};
use tonic::{Code, Status};

use crate::error::{from_plan, into_plan};

const MARK: &str = "sluicer-error:";
/// The detail of an error that names the worker to do without.
const WORKER: &str = "worker";

/// For an error that leaves a stage.
pub(super) fn pack(error: DataFusionError) -> DataFusionError {
    DataFusionError::External(format!("{MARK}{}", BASE64_STANDARD.encode(status(unpack(error)).details())).into())
}

/// For an error that may come from another stage.
pub(super) fn unpack(error: DataFusionError) -> Error {
    let DataFusionError::External(cause) = error.find_root() else { return from_plan(error) };
    let text = cause.to_string();
    match text.strip_prefix(MARK).and_then(|packed| BASE64_STANDARD.decode(packed).ok()) {
        Some(details) => from_status(Status::with_details(Code::Internal, "", details.into())),
        None => from_plan(error),
    }
}

/// For the failure of a call to `worker`. It is a bare status only if the call itself failed, and not the stage.
pub(super) fn blame(worker: &str, error: DataFusionError) -> DataFusionError {
    let status = if let DataFusionError::External(cause) = &error { cause.downcast_ref::<Status>() } else { None };
    match status.cloned().map(from_status) {
        Some(cause) if cause.kind() == Kind::Unavailable => into_plan(node_lost(cause.reason()).with(WORKER, worker)),
        Some(cause) => into_plan(cause),
        None => error,
    }
}

pub(super) fn lost_worker(error: &Error) -> Option<&str> {
    error.details().get(WORKER)?.as_str()
}
