//! SQL: runs statements over leased views, and sends their rows in messages and pages.

mod cursors;
mod flight;
mod indices;
mod reply;
mod turns;
mod values;

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sluicer_datetime::Zone;
use sluicer_error::{Error, Result};
use sluicer_proto::query::v1::sql_service_server::{SqlService, SqlServiceServer};
use sluicer_proto::query::v1::{
    CloseSqlCursorRequest, CloseSqlCursorResponse, ExecuteSqlRequest, ExecuteSqlResponse, SqlDialect,
};
use sluicer_rpc::metrics::QUERY_BYTES;
use sluicer_rpc::{IntoStatus, Services, serve, status};
use sluicer_sql::MAX_IDLE;
use tonic::{Request, Response, Status};

use self::cursors::Cursors;
pub use self::indices::Readable;
use self::reply::{Budget, Page, Running};
use self::turns::Turns;
use crate::engine::Engine;
use crate::lookups::parse;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
const DEFAULT_PAGE_TIMEOUT: Duration = Duration::from_secs(45);

pub fn serve(engine: &Arc<Engine>, services: &mut Services) -> Arc<sluicer_sql::Engine> {
    let (pool, query_bytes) = engine.executor.memory();
    QUERY_BYTES.follow(&pool, |pool| [(pool.reserved() as f64, None)]);
    let sql = sluicer_sql::Engine::new(pool, query_bytes, engine.node.folder().join("spill"));
    let cursors = Cursors::new(engine.node.clone());
    let service = Arc::new(Sql { engine: engine.clone(), sql: sql.clone(), cursors, turns: Turns::default() });
    serve!(services, SqlServiceServer::from_arc(service.clone()));
    serve!(services, FlightServiceServer::from_arc(service));
    sql
}

struct Sql {
    engine: Arc<Engine>,
    sql: Arc<sluicer_sql::Engine>,
    cursors: Cursors,
    turns: Turns,
}

impl Sql {
    async fn execute(&self, call: ExecuteSqlRequest) -> Result<BoxStream<'static, Result<ExecuteSqlResponse>>> {
        let keep_alive = call.page_timeout_millis.map_or(DEFAULT_PAGE_TIMEOUT, Duration::from_millis);
        if keep_alive > MAX_IDLE {
            return Err(Error::validation(format_args!(
                "[page_timeout] is {keep_alive:?}, and the most is {MAX_IDLE:?}"
            )));
        }
        let mut budget = Budget::new(call.timeout_millis.map_or(DEFAULT_TIMEOUT, Duration::from_millis));
        let (encoding, page_size) = (call.encoding(), call.page_size as usize);
        let catalog = self.engine.catalog.clone();
        let checked = catalog.current().await?;
        let mut running = match (call.query.trim().is_empty(), call.cursor.is_empty()) {
            (_, false) => {
                let running = self.cursors.take(&call.cursor)?;
                running.read.check(&*checked.caller_rights()?).map(|()| running)?
            }
            (false, true) => budget.spend(self.start(call)).await?,
            (true, true) => return Err(Error::validation("one of [query] or [cursor] is required")),
        };
        if let Some(timeout) = running.own_timeout() {
            budget.set_by_option(timeout);
        }
        if page_size > 0 {
            running.page_size = page_size;
        }
        let (node, cursors) = (self.engine.node.clone(), self.cursors.clone());
        let (creator, checked_version) = (sluicer_rpc::Creator::current(), checked.version());
        Page { running, budget, encoding, keep_alive, node, cursors, creator, catalog, checked_version }.messages()
    }

    async fn start(&self, call: ExecuteSqlRequest) -> Result<Running> {
        let is_pinot = call.dialect() == SqlDialect::Pinot;
        if !is_pinot && !call.query_options.is_empty() {
            return Err(Error::validation("[query_options] are only for Pinot's dialect"));
        }
        let serde_json::Value::Object(runtime_mappings) = parse(call.runtime_mappings).await? else {
            return Err(Error::validation("[runtime_mappings] must be an object"));
        };
        let request = sluicer_sql::Request {
            text: call.query,
            params: call.params.into_iter().map(values::to_scalar).collect::<Result<_>>()?,
            filter: if call.filter.is_empty() { None } else { Some(self.engine.query_json(call.filter).await?) },
            runtime_mappings,
            zone: (!call.time_zone.is_empty()).then(|| Zone::parse(&call.time_zone)).transpose()?,
            multi_value_leniency: call.multi_value_leniency,
            pinot: is_pinot.then(|| call.query_options.into_iter().collect()),
        };
        let indices = Arc::new(Readable::by_caller(self.engine.clone()));
        let answer = self.turns.run(self.sql.execute(request, indices.clone())).await?;
        Ok(Running::new(answer, indices.read.clone()))
    }
}

#[tonic::async_trait]
impl SqlService for Sql {
    type ExecuteSqlStream = BoxStream<'static, Result<ExecuteSqlResponse, Status>>;

    async fn execute_sql(
        &self,
        request: Request<ExecuteSqlRequest>,
    ) -> Result<Response<Self::ExecuteSqlStream>, Status> {
        self.execute(request.into_inner()).await.map(|messages| messages.map_err(status).boxed()).into_status()
    }

    async fn close_sql_cursor(
        &self,
        request: Request<CloseSqlCursorRequest>,
    ) -> Result<Response<CloseSqlCursorResponse>, Status> {
        Ok(Response::new(CloseSqlCursorResponse { closed: self.cursors.take(&request.get_ref().cursor).is_ok() }))
    }
}
