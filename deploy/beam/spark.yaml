# Needs Beam's Spark job server, and Docker on the executors, with the image of deploy/beam/Dockerfile.
name: flights
root: s3://bucket/ml
data:
  train: s3://bucket/flights/*.csv.gz
target: air_time
beam:
  runner: PortableRunner
  options:
    job_endpoint: spark-job-server:8099
    environment_type: DOCKER
    environment_config: prefect-tensorflow:beam
