# Needs Java where the flow runs, and a Beam worker pool beside each task manager: the image of deploy/beam/Dockerfile,
# started with --worker_pool.
name: flights
root: s3://bucket/ml
data:
  train: s3://bucket/flights/*.csv.gz
target: air_time
beam:
  runner: FlinkRunner
  options:
    flink_master: flink-jobmanager:8081
    environment_type: EXTERNAL
    environment_config: localhost:50000
    parallelism: 16
