//! The newest catalog version that this process has heard of. It travels on every request and reply, so no service
//! answers from a catalog older than the one that its caller acted on.
//!
//! A stream may end because of a change that came after its start, so its trailers have the version again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::{HeaderMap, HeaderName, Response};
use http_body_util::BodyExt;
use tonic::body::Body;

const HEADER: HeaderName = HeaderName::from_static("sluicer-catalog-version");

#[derive(Clone, Default)]
pub(crate) struct CatalogVersion(Arc<AtomicU64>);

impl CatalogVersion {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    pub fn raise_to(&self, version: u64) {
        self.0.fetch_max(version, Ordering::AcqRel);
    }

    pub fn read(&self, headers: &HeaderMap) {
        if let Some(version) = headers.get(HEADER).and_then(|value| value.to_str().ok()?.parse().ok()) {
            self.raise_to(version);
        }
    }

    pub fn write(&self, headers: &mut HeaderMap) {
        headers.insert(HEADER, self.get().into());
    }

    pub fn read_reply(&self, reply: Response<Body>, is_stream: bool) -> Response<Body> {
        self.visit(reply, is_stream, |version, headers| version.read(headers))
    }

    pub fn write_reply(&self, reply: Response<Body>, is_stream: bool) -> Response<Body> {
        self.visit(reply, is_stream, Self::write)
    }

    fn visit(&self, mut reply: Response<Body>, is_stream: bool, visit: fn(&Self, &mut HeaderMap)) -> Response<Body> {
        visit(self, reply.headers_mut());
        if !is_stream {
            return reply;
        }
        let version = self.clone();
        reply.map(|body| {
            Body::new(body.map_frame(move |mut frame| {
                if let Some(trailers) = frame.trailers_mut() {
                    visit(&version, trailers);
                }
                frame
            }))
        })
    }
}

#[cfg(test)]
mod tests {
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;

    #[tokio::test]
    async fn the_end_of_a_stream_tells_of_changes_since_its_start() {
        let (service, caller) = (CatalogVersion::default(), CatalogVersion::default());
        let frames = futures::stream::iter([Ok::<_, tonic::Status>(Frame::<bytes::Bytes>::trailers(HeaderMap::new()))]);
        service.raise_to(3);
        let reply = service.write_reply(Response::new(Body::new(StreamBody::new(frames))), true);
        let reply = caller.read_reply(reply, true);
        service.raise_to(4);
        assert_eq!(caller.get(), 3);
        reply.into_body().collect().await.unwrap();
        assert_eq!(caller.get(), 4);
    }
}
