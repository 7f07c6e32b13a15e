# From the root of the checkout:
#
#   docker build -f examples/Dockerfile -t ebpfprof .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY . .
RUN make build

FROM debian:12-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/dist/otelcol-ebpfprof /src/dist/ebpfprof /usr/bin/
COPY --from=build /src/dist/libebpfprof.so /usr/lib/
ENTRYPOINT ["otelcol-ebpfprof", "--feature-gates=service.profilesSupport"]
CMD ["--config=/etc/ebpfprof/config.yaml"]
