# From the repository's root: docker build --file deploy/Dockerfile --tag skidway .
# Run it with deploy/seccomp.json, since Docker's own profile blocks io_uring. See docs/operations.md.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package skidway

FROM debian:bookworm-slim
RUN useradd --uid 10092 --user-group --no-create-home --home-dir /var/lib/skidway skidway \
    && install --directory --mode 0700 --owner skidway --group skidway /var/lib/skidway
COPY --from=build /source/target/release/skidway /usr/local/bin/skidway
USER 10092:10092
# The default data directory, ./skidway-data, is under this one.
WORKDIR /var/lib/skidway
VOLUME /var/lib/skidway
EXPOSE 9092 9644
ENTRYPOINT ["skidway"]
CMD ["serve", "--listen", "0.0.0.0:9092", "--http", "0.0.0.0:9644"]
