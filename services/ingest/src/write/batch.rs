//! A request that has been accepted, and the rules that an operation must meet before any work is done on it.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use prost::Message;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::ingest::v1::{Action, BulkRequest, Operation, OperationOptions, VersionType};
use sluicer_rpc::Principal;
use xxhash_rust::xxh3::xxh3_128;

use super::failures::{self, Replay};
use super::ids::{IdSeries, SERIES_LENGTH};

const MAX_ID_BYTES: usize = 512;
const MAX_REQUEST_ID_BYTES: usize = 256;

/// Starts a request id that was made up just now, so that no document can have an id that derives from it yet.
pub const UNUSED_ID: char = '\0';

pub struct Batch {
    /// Each replay has been replaced by the operation that it repeats.
    pub request: BulkRequest,
    pub principal: Principal,
    /// A digest of the request, if it has an id.
    pub fingerprint: Bytes,
    /// Set if it is a piece of a file.
    pub load: Option<Arc<LoadRules>>,
    /// For the operations that have none of their own. They are not validated.
    pub options: OperationOptions,
    ids: IdSeries,
    may_be_repeated: bool,
    replays: HashMap<u32, Result<Replay>>,
}

pub struct LoadRules {
    /// The name under which the load stages its rows.
    pub name: String,
    pub id_column: Option<String>,
}

/// One operation, with the batch's defaults filled in.
#[derive(Clone, Copy)]
pub struct Op<'b> {
    pub number: u32,
    batch: &'b Batch,
    operation: &'b Operation,
}

impl Batch {
    pub fn new(mut request: BulkRequest, principal: Principal) -> Result<Self> {
        if request.operations.is_empty() {
            return Err(Error::validation("no requests added"));
        }
        if request.operations.len() > SERIES_LENGTH {
            let reason = format!("a batch may have at most {SERIES_LENGTH} operations");
            return Err(Error::new(Kind::TooLarge, "illegal_argument_exception", reason));
        }
        if request.request_id.len() > MAX_REQUEST_ID_BYTES {
            return Err(Error::validation(format_args!("a request id may have at most {MAX_REQUEST_ID_BYTES} bytes")));
        }
        let may_be_repeated = !request.request_id.is_empty() && !request.request_id.starts_with(UNUSED_ID);
        request.request_id = request.request_id.trim_start_matches(UNUSED_ID).into();
        let (ids, fingerprint) = match &*request.request_id {
            "" => (IdSeries::fresh(), Bytes::new()),
            id => (IdSeries::derived(id), xxh3_128(&request.encode_to_vec()).to_le_bytes().to_vec().into()),
        };
        let keeps_pipeline = request.pipeline.is_empty();
        let replays = (0..).zip(&mut request.operations).filter(|(_, operation)| operation.action() == Action::Replay);
        let replays =
            replays.map(|(number, operation)| (number, failures::unpack(operation, keeps_pipeline))).collect();
        Ok(Self {
            request,
            principal,
            fingerprint,
            load: None,
            options: OperationOptions::default(),
            ids,
            may_be_repeated,
            replays,
        })
    }

    pub fn of_load(request: BulkRequest, principal: Principal, ids: IdSeries, rules: Arc<LoadRules>) -> Self {
        Self {
            request,
            principal,
            fingerprint: Bytes::new(),
            load: Some(rules),
            options: OperationOptions::default(),
            ids,
            may_be_repeated: false,
            replays: HashMap::default(),
        }
    }

    pub fn op(&self, number: u32) -> Op<'_> {
        Op { number, batch: self, operation: &self.request.operations[number as usize] }
    }

    pub fn ops(&self) -> impl Iterator<Item = Op<'_>> {
        (0..).zip(&self.request.operations).map(|(number, operation)| Op { number, batch: self, operation })
    }
}

impl<'b> Op<'b> {
    pub fn batch(self) -> &'b Batch {
        self.batch
    }

    pub fn action(self) -> Action {
        match self.operation.action() {
            Action::Unspecified => Action::Index,
            action => action,
        }
    }

    pub fn index(self) -> &'b str {
        non_empty(&self.operation.index).unwrap_or(&self.batch.request.index)
    }

    pub fn id(self) -> Option<&'b str> {
        self.operation.id.as_deref()
    }

    pub fn source(self) -> &'b [u8] {
        &self.operation.source
    }

    pub fn pipeline(self) -> Option<&'b str> {
        non_empty(&self.operation.pipeline).or(non_empty(&self.batch.request.pipeline))
    }

    pub fn options(self) -> &'b OperationOptions {
        self.operation.options.as_deref().unwrap_or(&self.batch.options)
    }

    pub fn routing(self) -> Option<&'b str> {
        non_empty(&self.options().routing)
    }

    pub fn load(self) -> Option<&'b LoadRules> {
        self.batch.load.as_deref()
    }

    pub fn replay(self) -> Option<&'b Replay> {
        self.batch.replays.get(&self.number)?.as_ref().ok()
    }

    /// The id of its document if it has none, and of its record in the failure store. A replay gets the same again.
    pub fn generated_id(self) -> String {
        self.replay().map_or_else(|| self.batch.ids.id(self.number), |replay| replay.record_id.clone())
    }

    /// Whether its generated id may have been given out before.
    pub fn may_be_repeated(self) -> bool {
        self.batch.may_be_repeated || self.replay().is_some()
    }

    pub fn validate(self) -> Result<()> {
        if let Some(Err(unreadable)) = self.batch.replays.get(&self.number) {
            return Err(unreadable.clone());
        }
        if Action::try_from(self.operation.action).is_err() {
            return Err(Error::validation(format_args!("unknown action [{}]", self.operation.action)));
        }
        if self.index().is_empty() {
            return Err(Error::validation("index is missing"));
        }
        let only_stores = || matches!(self.action(), Action::Index | Action::Create) && self.pipeline().is_none();
        if self.batch.request.as_stored && !only_stores() {
            return Err(Error::validation("[as_stored] takes only index and create operations, with no pipeline"));
        }
        match (self.id(), self.action()) {
            (Some(id), _) => check_id(id)?,
            (None, Action::Update | Action::Delete) => return Err(Error::validation("id is missing")),
            (None, _) => {}
        }
        let problem = self.operation.options.as_ref().and_then(|options| self.problem_with(options));
        problem.map_or(Ok(()), |problem| Err(Error::validation(problem)))
    }

    fn problem_with(self, options: &OperationOptions) -> Option<&'static str> {
        let (action, has_version) = (self.action(), options.version.is_some());
        let is_external = options.version_type() != VersionType::Unspecified;
        let is_conditional = options.if_seq_no.is_some();
        let rules = [
            (
                has_version && (!is_external || action == Action::Update),
                "internal versioning can not be used for optimistic concurrency control. \
                 Please use `if_seq_no` and `if_primary_term` instead",
            ),
            (is_external && !has_version, "an external version type needs a version"),
            (options.version.is_some_and(|version| version < 0), "a version must not be negative"),
            (options.if_seq_no.is_some_and(|number| number < 0), "sequence numbers must be non negative"),
            (
                is_conditional != options.if_primary_term.is_some(),
                "if_seq_no and if_primary_term must be given together",
            ),
            (is_conditional && has_version, "compare and write operations can not use versioning"),
            (
                action == Action::Create && (is_conditional || has_version),
                "create operations do not support versions or compare and set. use index instead",
            ),
            (
                self.id().is_none() && (is_conditional || has_version),
                "an id must be provided with a version or if_seq_no",
            ),
            (is_conditional && options.retry_on_conflict > 0, "compare and write operations can not be retried"),
        ];
        rules.into_iter().find_map(|(is_broken, problem)| is_broken.then_some(problem))
    }
}

pub fn check_id(id: &str) -> Result<()> {
    match id.len() {
        0 => Err(Error::illegal_argument("if _id is specified it must not be empty")),
        1..=MAX_ID_BYTES => Ok(()),
        length => Err(Error::validation(format_args!(
            "id [{}...] is too long, must be no longer than {MAX_ID_BYTES} bytes but was: {length}",
            &id[..id.floor_char_boundary(40)]
        ))),
    }
}

pub fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
