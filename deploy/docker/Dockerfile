# The agent, as one static binary. From the root of the repository:
#
#   docker buildx build --platform linux/amd64,linux/arm64 -f deploy/docker/Dockerfile .

# Debian, with the Rust that Cargo.toml asks for.
ARG RUST_IMAGE=rust:1.95.0-bookworm

# Runs on the builder's own architecture and cross-compiles, so nothing is emulated.
FROM --platform=$BUILDPLATFORM $RUST_IMAGE AS build
ARG BUILDARCH
ARG TARGETARCH
RUN if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
        apt-get update && \
        apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH" && \
        rustup target add "$(dpkg-architecture -a "$TARGETARCH" -q DEB_HOST_GNU_CPU)-unknown-linux-gnu"; \
    fi
WORKDIR /src
COPY . .
# The commit, for stallscope_build_info.
ARG STALLSCOPE_REVISION=unknown
RUN --mount=type=cache,id=stallscope-target-$TARGETARCH,target=/src/target \
    binary=$(cargo xtask dist --binary-only --arch "$TARGETARCH") && \
    install -D "$binary" /out/usr/bin/stallscope && \
    install -D -m 644 -t /out/usr/share/doc/stallscope "${binary%/*}/THIRD-PARTY-LICENSES" && \
    install -D -m 644 -t /out/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /out/ /
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/stallscope/
LABEL org.opencontainers.image.title="stallscope" \
      org.opencontainers.image.description="Tells what a workload is waiting for, and who is to blame" \
      org.opencontainers.image.licenses="Apache-2.0 OR MIT"
ENV PATH=/usr/bin
EXPOSE 9747
# There is no USER: container runtimes give added capabilities only to root.
ENTRYPOINT ["stallscope"]
CMD ["run"]
