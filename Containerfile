# Builds the same image as `./run image`. See docs/containers.md.
# image_root.sh installs the build packages that scripts/packages.txt lists.
ARG BASE=docker.io/library/debian:12
FROM ${BASE} AS build
COPY . /src
RUN /src/scripts/image_root.sh /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/usr/sbin:/usr/bin SPLICED_CONTROL=/dev/shm/spliced.sock TMPDIR=/dev/shm
ENTRYPOINT ["/usr/sbin/spliced"]
