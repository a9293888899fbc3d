//! Bounds what the web port holds of a request's body.
//!
//! An upload is passed on as it comes, so only the headings of its parts are held. Any other body is read whole.

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Request};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use memchr::memmem;
use sluicer_error::{Error, Result};
use sluicer_rpc::MAX_BODY_BYTES;

use crate::pinot::Refusal;
use crate::rest::read_body;
use crate::web::{MAX_OPEN_BODY_BYTES, is_console, is_open};

const MAX_CONSOLE_FORM_BYTES: usize = 16 << 20;
const MAX_HEADING_BYTES: usize = 64 << 10;

pub async fn bound_body(request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    if let Some(mut headings) = Headings::of(&head.headers) {
        let pieces = body.into_data_stream().map_err(axum::BoxError::from);
        let checked = pieces.and_then(move |piece| {
            std::future::ready(headings.follow(&piece).map(|()| piece).map_err(axum::BoxError::from))
        });
        return next.run(Request::from_parts(head, Body::from_stream(checked))).await;
    }
    let is_console = is_console(head.uri.path());
    let limit = match is_open(head.uri.path()) {
        true => MAX_OPEN_BODY_BYTES,
        false if is_console => MAX_CONSOLE_FORM_BYTES,
        false => MAX_BODY_BYTES,
    };
    match read_body(&head, body, limit).await {
        Ok(counted) => {
            head.headers.remove(CONTENT_ENCODING);
            let mut request = Request::from_parts(head, counted.clone().into());
            DefaultBodyLimit::disable().apply(&mut request);
            next.run(request).await
        }
        Err(error) if is_console => {
            let status = StatusCode::from_u16(error.kind().http_status()).unwrap_or(StatusCode::BAD_REQUEST);
            (status, error.to_string()).into_response()
        }
        Err(error) => Refusal::from(error).into_response(),
    }
}

/// Follows a multipart body, whose parser keeps a part's heading until it ends.
struct Headings {
    /// They come in turn: a boundary, the end of its line, and the end of a heading.
    marks: [Vec<u8>; 3],
    next_mark: usize,
    /// The last bytes, in which the next mark may have begun.
    tail: Vec<u8>,
    /// `None` within a part's content.
    heading_bytes: Option<usize>,
}

impl Headings {
    fn of(headers: &HeaderMap) -> Option<Self> {
        let mut parameters = headers.get(CONTENT_TYPE)?.to_str().ok()?.strip_prefix("multipart/")?.split(';');
        let (_, boundary) = parameters
            .find_map(|own| own.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("boundary")))?;
        let marks = [&format!("\r\n--{}", boundary.trim().trim_matches('"')), "\r\n", "\r\n\r\n"].map(Vec::from);
        Some(Self { marks, next_mark: 0, tail: b"\r\n".into(), heading_bytes: Some(0) })
    }

    /// Of a piece that is all content, only the ends matter, since a boundary may cross them.
    fn follow(&mut self, piece: &[u8]) -> Result<()> {
        let length = self.marks[0].len();
        let (start, mut rest) = piece.split_at(length.min(piece.len()));
        self.read(start)?;
        if self.heading_bytes.is_none() && rest.len() > length && memmem::find(piece, &self.marks[0]).is_none() {
            self.tail.clear();
            rest = &rest[rest.len() - length..];
        }
        self.read(rest)
    }

    fn read(&mut self, piece: &[u8]) -> Result<()> {
        self.tail.extend_from_slice(piece);
        let mut rest = &self.tail[..];
        while let Some(at) = memmem::find(rest, &self.marks[self.next_mark]) {
            rest = &rest[at + self.marks[self.next_mark].len()..];
            self.next_mark = (self.next_mark + 1) % self.marks.len();
            self.heading_bytes = (self.next_mark > 0).then(|| self.heading_bytes.unwrap_or(0));
        }
        let held = self.heading_bytes.as_mut().map_or(0, |bytes| {
            *bytes += rest.len().min(piece.len());
            *bytes
        });
        let kept = rest.len().min(self.marks[self.next_mark].len() - 1);
        self.tail.drain(..self.tail.len() - kept);
        let too_long = || format!("the heading of a part is longer than the limit of {} KB", MAX_HEADING_BYTES >> 10);
        if held > MAX_HEADING_BYTES { Err(Error::illegal_argument(too_long())) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(body: &str, piece_bytes: usize) -> Result<()> {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, "multipart/form-data; boundary=\"b\"".parse().unwrap())]);
        let mut headings = Headings::of(&headers).unwrap();
        body.as_bytes().chunks(piece_bytes).try_for_each(|piece| headings.follow(piece))
    }

    #[test]
    fn a_part_may_be_long_and_its_heading_may_not() {
        let long = "x".repeat(2 * MAX_HEADING_BYTES);
        let part = format!("--b\r\nContent-Type: text/csv\r\n\r\n{long}\r\n");
        for piece_bytes in (3..40).chain([5000]) {
            assert!(follow(&format!("{part}{part}--b--\r\n"), piece_bytes).is_ok());
            assert!(follow(&long, piece_bytes).is_err());
            assert!(follow(&format!("{part}--b\r\nName: {long}"), piece_bytes).is_err());
        }
    }
}
