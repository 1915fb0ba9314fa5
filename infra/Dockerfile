# From the repository's root: docker build --file infra/Dockerfile --tag trackseal .
FROM python:3.12-slim

ARG EXTRAS=mqtt
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/infra/constraints.txt "/source[${EXTRAS}]"

RUN useradd --uid 10001 --create-home --home-dir /data trackseal
USER trackseal
WORKDIR /data
# The store folder holds the signing key, the tokens and the views. Kafka holds the log.
ENV TRACKSEAL_STORE=/data/store NUMBA_CACHE_DIR=/data/.cache/numba
VOLUME /data

ENTRYPOINT ["trackseal"]
CMD ["--help"]
