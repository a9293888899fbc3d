//! Projects on a server: uploaded or deployed.

use std::process::Child;
use std::time::{Duration, Instant};

use chrono::{Days, Utc};
use sluicer_proto::transform::v1::start_run_request::Project as Named;
use sluicer_proto::transform::v1::workflow_service_client::WorkflowServiceClient;
use sluicer_proto::transform::v1::{
    CancelRunRequest, FetchOutputRequest, GetRunRequest, ListRunsRequest, RunState, StartRunRequest, UploadFileRequest,
    WorkflowRun,
};
use tonic::Code;
use tonic::transport::Channel;

use super::{ORDERS, Project, SETTINGS, assert_has};
use crate::spread;
use crate::support::{Cluster, Layout, until_ready};

#[test]
fn a_run_on_a_cluster_takes_its_files_along_and_replaces_its_date_in_an_index() {
    let cluster = Cluster::start(Layout::ProcessForEachRole);
    cluster.rest.ok("PUT", "/_ingest/pipeline/loud", r#"{"processors": [{"uppercase": {"field": "who"}}]}"#);
    let project = Project::new(
        "today: {from: orders, filter: day = $date}
        loud: {from: today, pipeline: loud}
        file: {from: loud, write: {file: out/$date.csv}}
        index: {from: loud, write: {index: daily}}",
    );
    let server = format!("--server {}", cluster.grpc);
    project.run(&format!("--from 2024-01-01 --to 2024-01-02 {server}"));
    assert_eq!(project.read("out/2024-01-01.csv"), "id,who,day,price 1,ANN,2024-01-01,10.0 2,BOB,2024-01-01,4.0");
    assert_eq!(cluster.rest.count("daily"), 5);

    project.write("data/a.csv", &ORDERS.replace("2,bob,2024-01-01,4\n", ""));
    project.run(&format!("--date 2024-01-01 {server}"));
    assert_eq!(project.read("out/2024-01-01.csv"), "id,who,day,price 1,ANN,2024-01-01,10.0");
    assert_eq!(cluster.rest.count("daily"), 4);

    project.write("sluicer.yaml", &format!("{SETTINGS}  daily: {{index: daily}}\n"));
    project.set_tasks(
        "daily: {load: daily}
        late: {from: daily, filter: CAST(day AS DATE) = $date}
        sums: {from: late, aggregate: {by: who, columns: {sum: sum(price)}}}
        file: {from: sums, write: {file: sums.csv}}",
    );
    project.run(&format!("--date 2024-01-02 {server}"));
    assert_eq!(project.read("sums.csv"), "who,sum ANN,7.5 BOB,4.0 CY,");
    cluster.rest.ok("POST", "/daily/_doc", r#"{"who": "CY", "price": 2, "day": "2024-01-02T23:59:59.999Z"}"#);
    project.run(&format!("--date 2024-01-02 {server}"));
    assert_eq!(project.read("sums.csv"), "who,sum ANN,7.5 BOB,4.0 CY,2.0");
}

#[test]
fn a_filtered_read_of_a_large_index_is_whole_on_several_query_nodes() {
    let (fleet, project) = (spread::start(2), Project::new(""));
    project.write("sluicer.yaml", &format!("{SETTINGS}  events: {{index: events}}\n"));
    project.set_tasks(
        "events: {load: events}
        some: {from: events, filter: key = 3}
        sum: {from: some, aggregate: {columns: {sum: sum(cost)}}}
        file: {from: sum, write: {file: sum.csv}}",
    );
    project.run(&format!("--server {}", fleet.grpc));
    assert_eq!(project.read("sum.csv"), format!("sum {}", spread::total(3)));
}

/// A server whose location `lake` is the project's folder.
struct Server {
    process: Child,
    address: String,
    client: WorkflowServiceClient<Channel>,
}

impl Server {
    async fn start(project: &Project) -> Self {
        let mut command = Cluster::command(&project.path(".server"));
        command.arg("--location").arg(format!("lake={}", project.path("").display()));
        let (process, printed) = until_ready(command);
        let address = format!("http://{}", printed["gRPC"]);
        Self { process, client: WorkflowServiceClient::connect(address.clone()).await.unwrap(), address }
    }

    /// The runs, oldest first.
    async fn wait_for(&mut self, holds: impl Fn(&[WorkflowRun]) -> bool) -> Vec<WorkflowRun> {
        let started = Instant::now();
        loop {
            let mut runs = self.client.list_runs(ListRunsRequest::default()).await.unwrap().into_inner().runs;
            runs.reverse();
            if holds(&runs) {
                return runs;
            }
            assert!(started.elapsed() < Duration::from_secs(180), "{runs:?}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

#[tokio::test]
async fn a_schedule_catches_up_retries_and_outlives_its_node() {
    let project = Project::new("copy: {from: orders, write: {file: out/$date.csv}}");
    project.write("sluicer.yaml", &SETTINGS.replace("data/*.csv", "data/$date.csv"));
    let dates = [2, 1, 0].map(|back| (Utc::now().date_naive() - Days::new(back)).to_string());
    project.write(&format!("data/{}.csv", dates[0]), ORDERS);
    let mut server = Server::start(&project).await;
    let deploy = format!(
        "deploy --schedule @daily --from {} --retries 100 --retry-delay 2 --server {}",
        dates[0], server.address
    );
    assert_has(&project.call(&deploy).unwrap_err(), &["needs a location"]);
    assert_has(&project.call(&format!("{deploy} --location lakes")).unwrap_err(), &["did you mean [lake]"]);
    assert_has(&project.call(&format!("{deploy} --location lake/..")).unwrap_err(), &["leaves"]);
    project.call(&format!("{deploy} --location lake")).unwrap();

    let runs = server.wait_for(|runs| runs.get(1).is_some_and(|run| run.attempts > 1)).await;
    assert_has(&runs[1].error.as_ref().unwrap().reason, &["there is no file", &dates[1]]);
    drop(server);
    std::fs::remove_dir_all(project.path(".server/transform")).unwrap();
    dates[1..].iter().for_each(|date| project.write(&format!("data/{date}.csv"), "id,who,day,price\n9,ed,,\n"));

    let mut server = Server::start(&project).await;
    let runs = server.wait_for(|runs| runs.get(3).is_some_and(|run| run.state() == RunState::Succeeded)).await;
    let outline: Vec<_> = runs[..4].iter().map(|run| (&run.date, run.state())).collect();
    let (good, lost) = (RunState::Succeeded, RunState::Failed);
    assert_eq!(outline, [(&dates[0], good), (&dates[1], lost), (&dates[1], good), (&dates[2], good)]);
    assert_eq!(project.read(&format!("out/{}.csv", dates[2])), "id,who,day,price 9,ed,,");

    let first = server.client.get_run(GetRunRequest { project: "shop".into(), id: runs[0].id.clone() }).await;
    let tasks = first.unwrap().into_inner().run.unwrap().tasks;
    assert_eq!(tasks.iter().map(|task| task.rows).collect::<Vec<_>>(), [Some(5), Some(3), Some(5)]);
    assert_eq!(tasks[2].preview[1].cells, ["1", "ann", "2024-01-01", "10.0"]);

    let page = |page_token| ListRunsRequest { project: "shop".into(), page_size: 1, page_token };
    let newest = server.client.list_runs(page(String::new())).await.unwrap().into_inner();
    let next = server.client.list_runs(page(newest.next_page_token)).await.unwrap().into_inner();
    assert!(runs.windows(2).any(|pair| pair[0].id == next.runs[0].id && pair[1].id == newest.runs[0].id));
    project.call(&format!("undeploy shop --server {}", server.address)).unwrap();
    assert_has(&project.call(&format!("runs shop --server {}", server.address)).unwrap(), &[&runs[0].id, "failed"]);
}

#[tokio::test]
async fn a_cancelled_run_writes_nothing_and_no_call_reaches_other_files() {
    let project = Project::new(
        "copy: {from: orders, write: {file: out.csv}}
        slow:\n~sql: SELECT max(a.value * b.value % 7) FROM range(1000000) a, range(1000000) b",
    );
    let mut server = Server::start(&project).await;
    project.call(&format!("deploy --location lake --server {}", server.address)).unwrap();
    let start = StartRunRequest { project: Some(Named::Deployed("shop".into())), ..StartRunRequest::default() };
    let id = server.client.start_run(start).await.unwrap().into_inner().run.unwrap().id;
    server.wait_for(|runs| runs[0].state() == RunState::Running).await;
    let cancelled = server.client.cancel_run(CancelRunRequest { project: "shop".into(), id: id.clone() }).await;
    assert_eq!(cancelled.unwrap().into_inner().run.unwrap().state(), RunState::Cancelled);
    assert!(!project.path("out.csv").exists());

    for (project, file) in [("shop", "../../../runs/shop"), ("..", "runs"), ("shop", "/people.json")] {
        let fetched = server.client.fetch_output(FetchOutputRequest {
            project: project.into(),
            id: id.clone(),
            file: file.into(),
        });
        assert_eq!(fetched.await.unwrap_err().code(), Code::InvalidArgument);
    }
    for digest in ["../planted".into(), "0".repeat(64)] {
        let uploaded =
            server.client.upload_file(futures::stream::iter([UploadFileRequest { digest, data: "x".into() }]));
        assert_eq!(uploaded.await.unwrap_err().code(), Code::InvalidArgument);
    }
}
