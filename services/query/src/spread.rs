//! This node as a worker for the others. It opens the views that they have leased, and runs shares of their scans.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use prost::{Message, Oneof};
use sluicer_error::{Error, Result};
use sluicer_rpc::{Services, node_lost};
use sluicer_search::Share;
use sluicer_sql::{Host, Source, WorkerService};

use crate::engine::{Engine, Opened};
use crate::feed::GroupErrand;
use crate::searching::SearchErrand;

pub type Messages = BoxStream<'static, Result<Bytes>>;

#[derive(Oneof)]
pub enum Errand {
    #[prost(message, tag = 1)]
    Search(SearchErrand),
    #[prost(message, tag = 2)]
    Groups(GroupErrand),
}

#[derive(Message)]
struct Envelope {
    #[prost(oneof = "Errand", tags = "1, 2")]
    errand: Option<Errand>,
}

impl Errand {
    pub fn into_bytes(self) -> Bytes {
        Envelope { errand: Some(self) }.encode_to_vec().into()
    }
}

pub fn serve(engine: &Arc<Engine>, sql: &Arc<sluicer_sql::Engine>, services: &mut Services) {
    if !engine.node.peers().is_alone() {
        services.add(WorkerService::new(sql.clone(), engine.node.clone(), engine.clone()));
    }
}

impl Engine {
    async fn open_share(&self, share: &Share) -> Result<Arc<Opened>> {
        let mut opened = self.open_view(share.view()?, false).await?;
        // The whole request can start again, as it does for a lost node.
        let changed = || node_lost("a stored script changed during the query");
        opened.environment = share.environment(opened.environment.catalog)?.ok_or_else(changed)?;
        Ok(Arc::new(opened))
    }
}

#[async_trait]
impl Host for Engine {
    async fn open(&self, share: Share) -> Result<Arc<dyn Source>> {
        Ok(self.open_share(&share).await?)
    }

    async fn run(&self, share: Share, errand: Bytes) -> Result<Messages> {
        let opened = self.open_share(&share).await?;
        let messages = match Envelope::decode(errand).map_err(Error::internal)?.errand {
            Some(Errand::Search(errand)) => errand.run(&opened, &share.slices()).await?,
            Some(Errand::Groups(errand)) => errand.run(&opened, &share.slices()).await?,
            None => return Err(Error::internal("an errand is empty")),
        };
        // Its session must last as long as the scan.
        Ok(messages.inspect(move |_| _ = &opened).boxed())
    }
}
