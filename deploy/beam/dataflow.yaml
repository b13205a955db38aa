# Needs prefect-tensorflow[gcs] and apache-beam[gcp] where the flow runs, and the image of deploy/beam/Dockerfile.
name: flights
root: gs://bucket/ml
data:
  train: gs://bucket/flights/*.csv.gz
target: air_time
beam:
  runner: DataflowRunner
  options:
    project: your-project
    region: europe-west1
    temp_location: gs://bucket/beam
    sdk_container_image: your-registry/prefect-tensorflow:beam
    max_num_workers: 16
