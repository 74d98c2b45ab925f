# One image for the web service, the workers and the Prefect server. Build it from the repository's root.
FROM python:3.12-slim

COPY . /tmp/source
RUN pip install --no-cache-dir '/tmp/source[postgres]' \
    && rm -r /tmp/source \
    && useradd --create-home --uid 1000 zoosmith \
    && install --directory --owner zoosmith /var/lib/zoosmith

ENV ZOOSMITH_HOME=/var/lib/zoosmith \
    PREFECT_HOME=/home/zoosmith/.prefect \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false \
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false
USER 1000
WORKDIR /var/lib/zoosmith
EXPOSE 8000 4200
CMD ["zoosmith", "serve", "--host", "0.0.0.0"]
