//! What authentication costs, on the work where it shows most. Two servers take turns in short rounds, so that the
//! machine's noise falls on both.

use std::process::Child;

use serde_json::json;
use tempfile::TempDir;

use crate::Part;
use crate::contender::cpu_time;
use crate::documents::MANY_CLIENTS;
use crate::support::{Cluster, Rest, basic, until_ready};
use crate::table::{Goal, judge, named, rate, report, seconds};
use crate::timing::{from_clients, percentile};

pub const PARTS: &[Part] = &[("security-cost", cost)];

const PASSWORD: &str = "only-for-the-benchmark";
const ROUNDS: usize = 15;

struct Server {
    process: Child,
    rest: Rest,
    _folder: TempDir,
}

impl Server {
    fn start(password: Option<&str>) -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        let mut command = Cluster::command(folder.path());
        command.envs(password.map(|password| ("SLUICER_ADMIN_PASSWORD", password)));
        let (process, printed) = until_ready(command);
        let anonymous = Rest::new(&printed["REST"]);
        let login = |user: &str| anonymous.with(&basic(user, PASSWORD));
        if password.is_some() {
            // The administrator would skip the checks of index names.
            let administrator = login(sluicer_catalog::ADMINISTRATOR);
            let indices =
                json!([{"names": ["sin*"], "privileges": ["create_doc", "auto_configure", "create_index", "read"]}]);
            administrator.ok("PUT", "/_security/role/shipper", json!({"indices": indices}));
            administrator.ok("PUT", "/_security/user/shipper", json!({"password": PASSWORD, "roles": ["shipper"]}));
        }
        let rest = if password.is_some() { login("shipper") } else { anonymous };
        Self { process, rest, _folder: folder }
    }

    fn write(&self, number: usize) {
        let body = format!(r#"{{"number":{number},"status":"paid"}}"#);
        assert_eq!(self.rest.exchange("POST", "/single/_doc", body.as_bytes()).expect("an answer").0, 201);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

fn cost(documents: usize) {
    let (servers, mut written) = ([Some(PASSWORD), None].map(Server::start), 0);
    assert_eq!(servers[0].rest.with("").call("GET", "/_count", "").0, 401);
    for (clients, calls) in [(MANY_CLIENTS, documents.div_ceil(300)), (1, documents.div_ceil(3_000))] {
        let cpu = || servers.each_ref().map(|server| cpu_time(server.process.id()));
        let (mut times, before) = ([Vec::new(), Vec::new()], cpu());
        for at in (0..ROUNDS).flat_map(|round| [round % 2, 1 - round % 2]) {
            times[at].push(from_clients(clients, 0..calls, |number| servers[at].write(number)));
        }
        let ([with, without], after) = (times.map(|times| rate(calls, percentile(times, 50))), cpu());
        let work = format!("Single-document writes with a password, from {clients} at once");
        judge(&work, [with, named(without, "without")], Goal::Within(1.05));
        report("... CPU time", [seconds(after[0] - before[0]), named(seconds(after[1] - before[1]), "without")]);
        written += ROUNDS * calls;
    }
    servers.iter().for_each(|server| assert_eq!(server.rest.count("single"), written as u64));
}
