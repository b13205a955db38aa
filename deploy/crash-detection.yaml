# Ends a run as Crashed when its worker has died. `prefect-tf serve` creates the same automation by itself.
name: "prefect-tensorflow: mark silent runs as crashed"
trigger:
  type: event
  posture: Proactive
  match: {prefect.resource.id: prefect.flow-run.*}
  match_related: {prefect.resource.id: prefect.tag.prefect-tensorflow}
  after: [prefect.flow-run.heartbeat]
  expect: [prefect.flow-run.*, prefect-tensorflow.run.ended]
  for_each: [prefect.resource.id]
  threshold: 1
  within: 90
actions:
  - type: change-flow-run-state
    state: CRASHED
    message: >-
      The run's process or machine has died: it gave no sign of life for 90 seconds.
      Next: Run it again. Work that was finished is reused, and a training goes on from its last checkpoint.
