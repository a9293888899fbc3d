//! The indices that a statement may name: those that its caller may read.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sluicer_catalog::{IndexRecord, Privilege, Rights, selector};
use sluicer_error::{Error, Result};
use sluicer_proto::common::v1::{Expand, IndexSelector};
use sluicer_rpc::CallContext;
use sluicer_search::{Environment, Session, View};
use sluicer_sql::{Crew, Indices, Source, TableKind};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::{Engine, Opened};

/// The indices that a statement reads, so that they can be checked again while its rows are sent.
#[derive(Clone, Default)]
pub struct Read(Arc<Mutex<Vec<Arc<IndexRecord>>>>);

impl Read {
    pub fn check(&self, rights: &Rights) -> Result<()> {
        self.0.lock().iter().try_for_each(|index| rights.require_on(Privilege::Read, index))
    }
}

pub struct Readable {
    pub read: Read,
    engine: Arc<Engine>,
    context: CallContext,
    /// SQL's own threads may be busy, so leases and reads belong to the service's.
    threads: Handle,
}

impl Readable {
    pub fn by_caller(engine: Arc<Engine>) -> Self {
        // A cursor outlives the call that opened it.
        let context = CallContext { deadline: None, ..CallContext::current() };
        Self { read: Read::default(), engine, context, threads: Handle::current() }
    }

    async fn run<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        AbortOnDropHandle::new(self.threads.spawn(self.context.clone().scope(work))).await.map_err(Error::internal)?
    }
}

#[async_trait]
impl Indices for Readable {
    async fn open(&self, pattern: &str) -> Result<Arc<dyn Source>> {
        let (engine, selector) = (self.engine.clone(), selector([pattern]));
        let opened = self.run(async move { engine.open(Some(selector), &[]).await }).await?;
        self.read.0.lock().extend(opened.view.targets().iter().map(|target| target.record.clone()));
        Ok(Arc::new(opened))
    }

    async fn list(&self) -> Result<Vec<(String, TableKind)>> {
        let engine = self.engine.clone();
        let catalog = self.run(async move { engine.catalog.current().await }).await?;
        let all =
            IndexSelector { expand_wildcards: vec![Expand::Open.into(), Expand::Hidden.into()], ..selector(["*"]) };
        let mut names = Vec::new();
        for index in
            catalog.resolve(&all, &self.context.principal, Privilege::Monitor)?.iter().map(|found| &found.index)
        {
            let aliases = index.aliases.iter().filter(|(_, alias)| alias.is_hidden != Some(true));
            names.extend(aliases.map(|(name, _)| (name.clone(), TableKind::Alias)));
            names.extend(index.data_stream.clone().map(|name| (name, TableKind::DataStream)));
            names.extend((!index.is_hidden()).then(|| (index.name.clone(), TableKind::Index)));
        }
        Ok(names)
    }
}

impl Source for Opened {
    fn view(&self) -> &Arc<View> {
        &self.view
    }

    fn session(&self) -> &Session {
        &self.session
    }

    fn environment(&self) -> &Environment {
        &self.environment
    }

    fn crew(&self) -> Option<&Crew> {
        self.crew.as_ref()
    }
}
