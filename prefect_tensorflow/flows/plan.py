"""The heavy work of a training run, in its order. It is known without Prefect, so it can start before Prefect does."""

from prefect_tensorflow.evaluation import evaluate_step
from prefect_tensorflow.execution.children import Work
from prefect_tensorflow.preprocessing import step as preprocess_step
from prefect_tensorflow.spec import STEPS, Spec, StepName
from prefect_tensorflow.training import step as train_step


def plan_for(spec: Spec, until: StepName | None) -> list[Work]:
    works = {"preprocess": preprocess_step.WORK, "train": train_step.work(spec), "evaluate": evaluate_step.WORK}
    is_train_prompt = not (spec.steps.train.deployment or spec.steps.train.concurrency_limit)
    steps = STEPS[: STEPS.index(until or "export") + 1] if is_train_prompt else ("preprocess",)
    return [works[step] for step in steps if step in works]
