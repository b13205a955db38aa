# From the repository's root: docker build -f deploy/cpu.Dockerfile -t prefect-tensorflow:cpu .
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY prefect_tensorflow /source/prefect_tensorflow
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[s3]" && useradd --create-home --uid 1000 runner

USER runner
WORKDIR /home/runner
ENV DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
