"""The one decision between publishing a candidate, keeping the current version, and rejecting the candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.evaluation.gates import Gates
from prefect_tensorflow.evaluation.refit_gates import with_refit
from prefect_tensorflow.evaluation.results import Evidence, GateResult, RefitCheck, Verdict
from prefect_tensorflow.registry.versions import Shortfall
from prefect_tensorflow.spec.evaluation import Evaluate

_MESSAGES_IN_A_REASON = 3


@dataclass(frozen=True)
class Circumstances:
    """All that a verdict depends on besides the settings and the scores. The defaults are those of an empty root."""

    candidate: Literal["new", "current", "replaced", "rolled back"] = "new"
    """Whether the candidate was published before, and what became of it."""
    published_as: int | None = None
    """The last version that it was published as."""
    is_judged_anew: bool = False
    """Whether it is the current model, and was published with other gates, backtests or the like."""
    published_by_override: str | None = None
    """The reason, if it is the current model and took an override to become that."""
    earlier_verdict: str = ""
    """The verdict that it got when that override published it."""
    used_overrides: Mapping[str, int] = field(default_factory=dict)
    """Each value of `evaluate.override` with which a model was published, and that model's version."""
    shortfalls: Mapping[str, Shortfall] = field(default_factory=dict)
    """How far the current version is behind the best one on its test rows, by metric."""
    data_stops: str | None = None
    """The message of the data checks, if they stop the candidate's data."""
    damage: str | None = None
    """What is wrong with the current version's files."""
    is_forced: bool = False
    """Whether the user asks for a new version even if it repeats an earlier one."""


def decide(
    settings: Evaluate, evidence: Evidence, circumstances: Circumstances, refit: RefitCheck | None = None
) -> Verdict:
    """The verdict on a model. It reads nothing and changes nothing, so equal arguments give an equal verdict.

    The first of these rules that applies decides:

    1. Data that a check has stopped is rejected.
    2. A model that was rolled back stays out.
    3. A model that was replaced stays out if it is any worse than the current one.
    4. A model that fails a gate is rejected, unless it has an override of its own.
    5. The current model is kept if its files are intact, and any other model is published.

    Forcing the export sets aside rules 2 and 3, and publishes the current model anew.

    Once a model that is to be published has a `refit`, that takes its place unless it fails its own check.
    """
    verdict = _on_the_judged_model(settings, evidence, circumstances)
    return with_refit(verdict, settings, evidence, refit) if refit and verdict.action == "publish" else verdict


def _on_the_judged_model(settings: Evaluate, evidence: Evidence, circumstances: Circumstances) -> Verdict:
    if circumstances.data_stops:
        return Verdict(passed=False, reason=circumstances.data_stops)
    if circumstances.candidate == "rolled back" and not circumstances.is_forced:
        if circumstances.damage:
            return Verdict(passed=False, reason=f"{circumstances.damage}. Roll back to an intact version.")
        reason = "These data and settings gave a model that was rolled back. --force export undoes that."
        return Verdict(passed=False, keeps_current=True, reason=reason)

    is_current = circumstances.candidate == "current"
    gates = Gates(settings, evidence, circumstances.shortfalls, compares=not is_current)
    results = gates.results()
    has_failed = any(result.outcome == "failed" for result in results)
    reason = _in_words(results, "" if is_current else evidence.comparison)
    override = None if settings.override in circumstances.used_overrides else settings.override
    may_keep = not circumstances.is_forced and not circumstances.damage

    is_coming_back = circumstances.candidate == "replaced" and may_keep and not override
    if is_coming_back and (problem := reason if has_failed else gates.any_loss()):
        reason = (
            f"These data and settings give the model of version {circumstances.published_as}, which was replaced and "
            f"comes back only if it is no worse. {problem} {_how_to_override(settings, circumstances)}"
        )
        return Verdict(passed=False, keeps_current=True, reason=reason, gates=results)

    if is_current and (earlier := circumstances.published_by_override):
        reason = f"This model was published by an override ({quoted(earlier)}). {circumstances.earlier_verdict}"
        return Verdict(passed=True, keeps_current=may_keep, reason=reason, gates=results, override=earlier)
    if has_failed and not override:
        return Verdict(passed=False, reason=reason, gates=results, advice=_how_to_override(settings, circumstances))
    if has_failed:
        # Even the current model is published anew, because an override is used up only by a version that records it.
        return Verdict(passed=True, reason=f"{reason} Overridden: {override}", gates=results, override=override)
    keeps_current = is_current and may_keep
    if keeps_current:
        news = [result for result in results if circumstances.is_judged_anew or result.outcome == "skipped"]
        reason = _in_words(news, "The data and settings give the current model.")
    shortfalls = dict(circumstances.shortfalls) if is_current else gates.shortfalls()
    return Verdict(passed=True, keeps_current=keeps_current, reason=reason, gates=results, shortfalls=shortfalls)


def _how_to_override(settings: Evaluate, circumstances: Circumstances) -> str:
    """The advice for a model that only an override would publish."""
    advice = 'To publish it all the same, run once with --set "evaluate.override=YOUR REASON".'
    if settings.override is None:
        return advice
    number = circumstances.used_overrides[settings.override]
    return f"The override {quoted(settings.override)} was used up by version {number}. {advice}"


def _in_words(results: Sequence[GateResult], last_sentence: str) -> str:
    """The reason for a verdict. A rejection starts with what failed, and a pass with what could not be judged."""
    failed, skipped, passed = (
        [result.message for result in results if result.outcome == outcome]
        for outcome in ("failed", "skipped", "passed")
    )
    if len(passed) > _MESSAGES_IN_A_REASON:
        passed = [f"The {len(passed)} other gates passed" if skipped else f"All {len(passed)} gates passed"]
    groups = [failed, skipped] if failed else [skipped, passed]
    return " ".join([*(_as_sentences(group) for group in groups if group), last_sentence]).strip()


def _as_sentences(messages: list[str]) -> str:
    more = len(messages) - _MESSAGES_IN_A_REASON
    sentences = [f"{message}." for message in messages[:_MESSAGES_IN_A_REASON]]
    return " ".join([*sentences, f"The report lists {more} more."] if more > 0 else sentences)
