//! Arrow Flight SQL, for ADBC and JDBC drivers.
//!
//! No node keeps anything between calls. A ticket or a handle holds the statement and its parameters, and whoever
//! presents it runs that with their own rights, on any node.

mod metadata;
mod statement;

use arrow::datatypes::Schema;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, Command,
    DoPutPreparedStatementResult, ProstMessageExt, TicketStatementQuery,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, IpcMessage, PollInfo, PutResult, SchemaAsIpc, SchemaResult, Ticket,
};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use sluicer_error::{Error, Result};
use sluicer_proto::controller::v1::CreateSessionRequest;
use sluicer_proto::controller::v1::security_service_client::SecurityServiceClient;
use sluicer_rpc::{IntoStatus, client, from_status, status};
use tonic::{Request, Response, Status, Streaming};

use self::statement::Statement;
use super::Sql;

const PREPARE: &str = "CreatePreparedStatement";
const CLOSE: &str = "ClosePreparedStatement";

type Replies<T> = BoxStream<'static, Result<T, Status>>;
type Answer<T> = Result<Response<T>, Status>;

fn only<T: Send + 'static>(reply: T) -> Replies<T> {
    stream::iter([Ok(reply)]).boxed()
}

fn command(encoded: Bytes) -> Result<Command> {
    let command = Any::decode(encoded).ok().and_then(|any| Command::try_from(any).ok());
    command.ok_or_else(|| Error::illegal_argument("this is not a Flight SQL command; use a Flight SQL or ADBC client"))
}

fn unsupported(command: &Command) -> Error {
    let name = command.type_url().rsplit('.').next().unwrap_or_default();
    Error::unsupported(format_args!("[{name:.100}] in Flight SQL, which only runs queries"))
}

/// Drivers try optional calls, and go on only after this status.
fn unimplemented<T>(what: &str) -> Answer<T> {
    Err(Status::unimplemented(Error::unsupported(format_args!("[{what:.100}] in Flight SQL")).reason()))
}

fn statement_of(command: &Command) -> Result<Option<Statement>> {
    match command {
        Command::CommandStatementQuery(own) => Ok(Statement::new(own.query.clone())),
        Command::CommandPreparedStatementQuery(own) => Statement::from_handle(own.prepared_statement_handle.clone()),
        Command::TicketStatementQuery(own) => Statement::from_handle(own.statement_handle.clone()),
        _ => return Ok(None),
    }
    .map(Some)
}

fn encoded(schema: &Schema) -> Result<Bytes> {
    let IpcMessage(bytes) =
        SchemaAsIpc::new(schema, &IpcWriteOptions::default()).try_into().map_err(Error::internal)?;
    Ok(bytes)
}

impl Sql {
    async fn flight_info(&self, descriptor: FlightDescriptor) -> Result<FlightInfo> {
        let command = command(descriptor.cmd.clone())?;
        let (schema, ticket) = match statement_of(&command)? {
            Some(statement) => {
                let columns = statement.shape(self).await?.columns;
                let ticket = TicketStatementQuery { statement_handle: statement.promising(&columns).handle() };
                (encoded(&columns)?, ticket.as_any().encode_to_vec().into())
            }
            None => (encoded(&*metadata::schema(self, command).await?)?, descriptor.cmd.clone()),
        };
        let endpoint = FlightEndpoint::new().with_ticket(Ticket { ticket });
        Ok(FlightInfo { schema, ..FlightInfo::new() }.with_descriptor(descriptor).with_endpoint(endpoint))
    }

    async fn flight_rows(&self, ticket: Ticket) -> Result<Replies<FlightData>> {
        let command = command(ticket.ticket)?;
        let (schema, batches) = match statement_of(&command)? {
            Some(statement) => statement.run(self).await?,
            None => metadata::answer(self, command).await.map(|all| (all.schema(), stream::iter([Ok(all)]).boxed()))?,
        };
        let batches = batches.map_err(|error| FlightError::from(status(error)));
        // The SQL service has already cut the rows into messages.
        let encoder = FlightDataEncoderBuilder::new().with_schema(schema).with_max_flight_data_size(usize::MAX);
        Ok(encoder.build(batches).map_err(Status::from).boxed())
    }

    async fn prepare(&self, body: Bytes) -> Result<arrow_flight::Result> {
        let request =
            Any::decode(body).ok().and_then(|any| any.unpack::<ActionCreatePreparedStatementRequest>().ok()?);
        let request = request.ok_or_else(|| Error::illegal_argument(format!("the body is not that of [{PREPARE}]")))?;
        let statement = Statement::new(request.query);
        let shape = statement.shape(self).await?;
        let prepared = ActionCreatePreparedStatementResult {
            prepared_statement_handle: statement.handle(),
            dataset_schema: encoded(&shape.columns)?,
            parameter_schema: encoded(&shape.parameters)?,
        };
        Ok(arrow_flight::Result::new(prepared.as_any().encode_to_vec()))
    }
}

/// Answers with a new handle, which has the parameters in it.
async fn bind(mut messages: Streaming<FlightData>) -> Result<PutResult> {
    let first = messages.message().await.map_err(from_status)?.unwrap_or_default();
    let command = command(first.flight_descriptor.clone().unwrap_or_default().cmd)?;
    let Command::CommandPreparedStatementQuery(prepared) = command else { return Err(unsupported(&command)) };
    // Some clients send the descriptor by itself.
    let first = (!first.data_header.is_empty()).then_some(Ok(first));
    let batches = FlightRecordBatchStream::new_from_flight_data(stream::iter(first).chain(messages).err_into());
    let bound = Statement::from_handle(prepared.prepared_statement_handle)?.bind(batches).await?;
    let result = DoPutPreparedStatementResult { prepared_statement_handle: Some(bound.handle()) };
    Ok(PutResult { app_metadata: result.encode_to_vec().into() })
}

#[tonic::async_trait]
impl FlightService for Sql {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    /// The gateway has checked the password by now. The driver sends the session's token from here on.
    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        let session = client!(self.engine.node, SecurityServiceClient).create_session(CreateSessionRequest {}).await?;
        let token = format!("Bearer {}", session.into_inner().token).parse();
        let mut response = Response::new(only(HandshakeResponse::default()));
        response.metadata_mut().insert("authorization", token.map_err(|cause| status(Error::internal(cause)))?);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        self.flight_info(request.into_inner()).await.into_status()
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<PollInfo> {
        self.flight_info(request.into_inner()).await.map(|info| PollInfo::new().with_info(info)).into_status()
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        self.flight_info(request.into_inner()).await.map(|info| SchemaResult { schema: info.schema }).into_status()
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        self.flight_rows(request.into_inner()).await.into_status()
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        bind(request.into_inner()).await.map(only).into_status()
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let Action { r#type, body } = request.into_inner();
        match &*r#type {
            PREPARE => self.prepare(body).await.map(only).into_status(),
            CLOSE => Ok(Response::new(stream::empty().boxed())),
            other => unimplemented(other),
        }
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        let actions = [PREPARE, CLOSE].map(|name| Ok(ActionType { r#type: name.into(), description: String::new() }));
        Ok(Response::new(stream::iter(actions).boxed()))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        unimplemented("ListFlights")
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        unimplemented("DoExchange")
    }
}
