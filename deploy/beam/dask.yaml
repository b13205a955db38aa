# The scheduler and every worker need prefect-tensorflow[dask,s3], in the version of the run.
name: flights
root: s3://bucket/ml
data:
  train: s3://bucket/flights/*.csv.gz
target: air_time
beam:
  runner: dask
  address: tcp://dask-scheduler:8786
