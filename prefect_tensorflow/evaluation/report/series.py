"""The part of a report that says how a forecast's rows are read as series."""

from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.series.inference.frequencies import frequency_in_words
from prefect_tensorflow.series.plan import ROLES_IN_WORDS, SeriesPlan
from prefect_tensorflow.series.stored import StoredSeries


def plan_section(series: StoredSeries) -> doc.ReportSection:
    """The calendar, the seasons and the held-out periods, whether they were given or inferred."""
    plan, hold_out = series.plan, series.hold_out
    end = "each series' own end" if hold_out.end is None else "the common end"
    facts = {
        "Series": f"{series.count:,}",
        "A period": frequency_in_words(plan.frequency),
        "Seasons": " and ".join(f"{season:,} periods" for season in plan.seasons) or "none",
        "A period without a row": "is zero" if plan.gaps == "zero" else "is missing",
        "Horizon": _periods(plan.horizon),
        "Quantiles": ", ".join(f"{level:g}" for level in plan.quantiles) or "none",
        "History that the model looks at": _periods(plan.context),
        "Test": f"{_periods(hold_out.test)}, up to {end}",
        "Validation": f"{_periods(hold_out.validation)} before the test",
    }
    return doc.ReportSection(title="Series", blocks=[doc.ReportTable.of(["Setting", "Value"], facts.items())])


def roles_of(plan: SeriesPlan) -> dict[str, str]:
    """What a forecaster does with each of its columns but the target."""
    roles = {column.name: "names the series" for column in plan.entity} | {plan.time.name: "time"}
    return roles | {
        covariate.column.name: f"feature, {ROLES_IN_WORDS[covariate.role]}" for covariate in plan.covariates
    }


def _periods(count: int) -> str:
    return "1 period" if count == 1 else f"{count:,} periods"
