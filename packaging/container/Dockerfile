# From the top of the checkout:
#   cargo xtask package
#   docker build --file packaging/container/Dockerfile --tag throttle .
FROM scratch
ARG ARCH=x86_64
COPY target/package/throttle-$ARCH /usr/bin/throttle
ENTRYPOINT ["/usr/bin/throttle"]
CMD ["run", "--config", "/etc/throttle/throttle.toml"]
