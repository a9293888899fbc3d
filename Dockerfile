FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked -p sluicer && strip -o /sluicer target/release/sluicer && mkdir /data

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /sluicer /usr/local/bin/sluicer
COPY --from=build --chown=65532:65532 /data /data
# Where docker-compose.yml has `sluicer secrets` write.
RUN mkdir -m 700 /secrets
USER 65532:65532
ENV SLUICER_DATA=/data SLUICER_HTTP=0.0.0.0:9200 SLUICER_WEB=0.0.0.0:9000 SLUICER_GRPC=0.0.0.0:9400
# Each container gets a volume of its own, which a cluster's node can do without.
VOLUME /data
EXPOSE 9000 9200 9400
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s CMD ["sluicer", "health"]
ENTRYPOINT ["sluicer"]
CMD ["serve"]
