# From the repository's root: docker build -f docker/Dockerfile -t geminga .
FROM rust:1.93-bookworm AS build
WORKDIR /source
COPY . .
ARG FEATURES=sql
RUN cargo build --release --locked --features "$FEATURES" \
 && strip target/release/geminga \
 && docker/lay-out target/release/geminga /pulsar

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl tini \
 && rm -rf /var/lib/apt/lists/*
# Unlike dash, bash hands its process to the last command of `sh -c`, which then gets the signals.
RUN ln -sf bash /bin/sh
# The user and group of Pulsar's image, so that its volumes' rights carry over.
COPY --from=build --chown=10000:0 /pulsar /pulsar
USER 10000:0
WORKDIR /pulsar
ENV PATH=/pulsar/bin:$PATH
VOLUME /pulsar/data
EXPOSE 6650 8080
HEALTHCHECK --interval=10s --timeout=10s CMD ["healthy"]
# It reaps what functions leave behind.
ENTRYPOINT ["tini", "--"]
CMD ["bin/pulsar", "standalone"]
