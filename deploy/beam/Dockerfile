# From the repository's root: docker build -f deploy/beam/Dockerfile -t prefect-tensorflow:beam .
# Each job brings the package itself. The image saves its workers from installing the dependencies.
# The tag must be the versions of Python and Beam that the flow runs with.
FROM apache/beam_python3.11_sdk:2.78.0

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY prefect_tensorflow /source/prefect_tensorflow
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[s3,gcs]"
