# From the repository's root: docker build --file infra/Dockerfile --tag trackseal .
# The full image has a C compiler, for faust-streaming, which has no wheel for ARM64.
FROM python:3.12 AS build
ARG EXTRAS=mqtt
COPY . /source
RUN python -m venv /opt/trackseal \
    && /opt/trackseal/bin/pip install --no-cache-dir \
       --constraint /source/infra/constraints.txt "/source[${EXTRAS}]"

FROM python:3.12-slim
COPY --from=build /opt/trackseal /opt/trackseal
ENV PATH=/opt/trackseal/bin:$PATH
RUN useradd --uid 10001 --create-home --home-dir /data trackseal
USER trackseal
WORKDIR /data
# The store folder holds the signing key, the tokens and the views. Kafka holds the log.
ENV TRACKSEAL_STORE=/data/store NUMBA_CACHE_DIR=/data/.cache/numba
VOLUME /data

ENTRYPOINT ["trackseal"]
CMD ["--help"]
