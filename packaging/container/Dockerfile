# Untested: this image has never been built or run. From the top of the checkout:
#   docker build --file packaging/container/Dockerfile --tag throttle .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path throttle-user --root /out

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/throttle /usr/bin/throttle
ENTRYPOINT ["throttle"]
CMD ["run", "--config", "/etc/throttle/throttle.toml"]
