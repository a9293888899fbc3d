//! `TableService`.

use sluicer_proto::ingest::v1 as pb;
use sluicer_proto::ingest::v1::table_service_server::TableService;
use sluicer_rpc::IntoStatus;
use tonic::{Request, Response, Status, Streaming};

use super::{Pinot, definitions};

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl TableService for Pinot {
    async fn put_schema(&self, request: Request<pb::PutSchemaRequest>) -> Reply<pb::PutSchemaResponse> {
        let (steps, request) = (&self.0.steps, request.get_ref());
        let put = self.0.catalog.update(|snapshot, change| definitions::put_schema(snapshot, change, steps, request));
        put.await.into_status()
    }

    async fn list_schemas(&self, request: Request<pb::ListSchemasRequest>) -> Reply<pb::ListSchemasResponse> {
        let snapshot = self.0.catalog.current().await;
        let schemas = snapshot.and_then(|snapshot| definitions::list_schemas(&snapshot, &request.get_ref().name));
        schemas.map(|schemas| pb::ListSchemasResponse { schemas }).into_status()
    }

    async fn delete_schema(&self, request: Request<pb::DeleteSchemaRequest>) -> Reply<pb::DeleteSchemaResponse> {
        let name = &request.get_ref().name;
        let deleted = self.0.catalog.update(|snapshot, change| definitions::delete_schema(snapshot, change, name));
        deleted.await.map(|()| pb::DeleteSchemaResponse {}).into_status()
    }

    async fn put_table(&self, request: Request<pb::PutTableRequest>) -> Reply<pb::PutTableResponse> {
        let (steps, request) = (&self.0.steps, request.get_ref());
        let put = self.0.catalog.update(|snapshot, change| definitions::put_table(snapshot, change, steps, request));
        put.await.into_status()
    }

    async fn list_tables(&self, request: Request<pb::ListTablesRequest>) -> Reply<pb::ListTablesResponse> {
        let snapshot = self.0.catalog.current().await;
        let tables = snapshot.and_then(|snapshot| definitions::list_tables(&snapshot, &request.get_ref().name));
        tables.map(|tables| pb::ListTablesResponse { tables }).into_status()
    }

    async fn delete_table(&self, request: Request<pb::DeleteTableRequest>) -> Reply<pb::DeleteTableResponse> {
        let name = &request.get_ref().name;
        let deleted = self.0.catalog.update(|snapshot, change| definitions::delete_table(snapshot, change, name));
        deleted.await.map(|table| pb::DeleteTableResponse { table: Some(table) }).into_status()
    }

    async fn upload_segment(
        &self,
        request: Request<Streaming<pb::UploadSegmentRequest>>,
    ) -> Reply<pb::UploadSegmentResponse> {
        self.upload(request.into_inner()).await.into_status()
    }

    async fn append_rows(&self, request: Request<pb::AppendRowsRequest>) -> Reply<pb::AppendRowsResponse> {
        let report = self.append(request.into_inner()).await;
        report.map(|report| pb::AppendRowsResponse { report: Some(report) }).into_status()
    }

    async fn list_segments(&self, request: Request<pb::ListSegmentsRequest>) -> Reply<pb::ListSegmentsResponse> {
        self.describe_segments(request.get_ref()).await.into_status()
    }

    async fn delete_segments(&self, request: Request<pb::DeleteSegmentsRequest>) -> Reply<pb::DeleteSegmentsResponse> {
        let deleted = self.remove_segments(request.into_inner()).await;
        deleted.map(|rows_deleted| pb::DeleteSegmentsResponse { rows_deleted }).into_status()
    }

    async fn preview_table(&self, request: Request<pb::PreviewTableRequest>) -> Reply<pb::PreviewTableResponse> {
        self.preview(request.into_inner()).await.into_status()
    }

    async fn backfill_table(&self, request: Request<pb::BackfillTableRequest>) -> Reply<pb::BackfillTableResponse> {
        self.backfill(request.into_inner()).await.into_status()
    }
}
