# Ends a run as Crashed when its worker has died. `prefect-tf serve` creates the same automation by itself.
name: "prefect-tensorflow: mark silent runs as crashed"
trigger:
  type: event
  posture: Proactive
  match: {prefect.resource.id: prefect.flow-run.*}
  match_related: {prefect.resource.id: prefect.tag.prefect-tensorflow}
  after: [prefect.flow-run.heartbeat]
  expect: [prefect.flow-run.*]
  for_each: [prefect.resource.id]
  threshold: 1
  within: 90
actions:
  - {type: change-flow-run-state, state: CRASHED, message: No heartbeat for 90 seconds.}
