# From the repository's root: docker build --file deploy/Dockerfile --tag skidway .
# See docs/guides/containers.md.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package skidway

FROM debian:bookworm-slim
# curl and nc are for health checks, and the authorities for the client commands.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl netcat-openbsd \
    && rm --recursive /var/lib/apt/lists/*
# A volume takes its owner from the directory that it covers, and compose files for Kafka mount the second.
RUN useradd --uid 10092 --user-group --no-create-home --home-dir /var/lib/skidway skidway \
    && install --directory --mode 0700 --owner skidway --group skidway /var/lib/skidway /var/lib/kafka/data
COPY --from=build /source/target/release/skidway /usr/local/bin/skidway
USER 10092:10092
# The default data directory, ./skidway-data, is under this one.
WORKDIR /var/lib/skidway
VOLUME /var/lib/skidway
EXPOSE 9092 9644
ENTRYPOINT ["skidway", "--container"]
CMD ["serve"]
