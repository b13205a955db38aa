"""The sections on what was measured: a model's metrics, its slices, and the answers that it serves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prefect_tensorflow.errors import listed
from prefect_tensorflow.evaluation.changes import recorded_settings
from prefect_tensorflow.evaluation.estimates import Estimate, Scores
from prefect_tensorflow.evaluation.measurement import Measurements
from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.evaluation.report.cells import change_cell, estimate_cell
from prefect_tensorflow.evaluation.report.periods import periods_sections
from prefect_tensorflow.evaluation.results import Backtest, Evidence, RuleComparison
from prefect_tensorflow.objectives.charts import LabelScores, TargetAnswers
from prefect_tensorflow.objectives.joint import JointObjective, under
from prefect_tensorflow.objectives.metrics import format_metric, metric_title
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.spec import Spec

_SHOWN_LABELS = 50


def candidate_sections(
    measured: Measurements, card: ModelCard, spec: Spec, backtests: Sequence[Backtest]
) -> list[doc.ReportSection]:
    """The sections on a candidate's scores on its test rows."""
    evidence, settings = measured.evidence, RecordedSpec(recorded_settings(spec))
    hints = [] if spec.evaluate.positive_label else evidence.majority_hints
    remarks = [doc.Paragraph(text=hint, tone="wary") for hint in hints]
    if evidence.baseline and evidence.comparison:
        remarks.append(doc.Paragraph(text=evidence.comparison, tone="muted"))
    other = f"Version {evidence.baseline}"
    board = Scoreboard(measured, card.objective, card.thresholds, settings, "Candidate", other, "test rows", backtests)
    return board.sections(remarks)


def version_sections(measured: Measurements, version: Version) -> list[doc.ReportSection]:
    """The sections on a published version's scores on labelled files."""
    remark = doc.Paragraph(text="When published, the version was scored on its own test rows.", tone="muted")
    objective, thresholds = version.card.objective, version.card.thresholds
    board = Scoreboard(measured, objective, thresholds, version.spec, "Now", "When published", "labelled rows")
    return board.sections([remark] if measured.evidence.scores.current else [])


@dataclass(frozen=True)
class Scoreboard:
    """The measurements of a model, with the words in which a report speaks of them."""

    measured: Measurements
    objective: JointObjective
    thresholds: Mapping[str, float]
    spec: RecordedSpec
    """The settings that the model was trained with."""
    judged: str
    """What to call the model that is judged."""
    other: str
    """What to call the model, or the recorded score, that it is compared with."""
    kind_of_rows: str
    """What to call the rows."""
    backtests: Sequence[Backtest] = ()
    paired_rows: str = "the rows that neither learned from"
    """What to call the rows on which both models were scored, if those are not all."""

    @property
    def evidence(self) -> Evidence:
        return self.measured.evidence

    def sections(self, remarks: Sequence[doc.Paragraph]) -> list[doc.ReportSection]:
        """The metrics with these remarks, the scores over time, the served answers, and the slices."""
        if not (results := self.measured.results):
            return [self._metrics_section(remarks)]
        by_model = dict(zip((self.judged, self.other), results, strict=False))
        answers = {
            prefix: TargetAnswers(
                by_model={name: joint.parts[prefix].results for name, joint in by_model.items()},
                weights=self.measured.weights[part.has_target],
                thresholds=under(prefix, self.thresholds),
                has_class_weights=self.spec.has_class_weights,
            )
            for prefix, part in results[0].parts.items()
        }
        metrics = self._metrics_section([*self._aim_remarks(answers), *remarks])
        slices = self._slices_sections() if self.evidence.slices else []
        over_time = periods_sections(self.evidence, self.backtests, self.judged)
        return [metrics, *over_time, *self._answers_sections(answers), *slices]

    def _rows_in_words(self, count: int) -> str:
        """The phrase that says on which rows a table or a chart rests."""
        return f"on {count:,} {self.kind_of_rows}" + (", weighted" if self.measured.is_weighted else "")

    def _metrics_section(self, remarks: Sequence[doc.Paragraph]) -> doc.ReportSection:
        """Each metric with its interval, beside the other model's and a trivial guess's."""
        scores, trivial = self.evidence.scores, self.evidence.trivial
        names, labels = list(scores.candidate), self.evidence.positive_labels
        titles = [doc.Cell(text=metric_title(name, labels), detail=_own_rows(scores, name)) for name in names]
        columns: dict[str, Sequence[doc.Cell | str]] = {"Metric": titles}
        columns[self.judged] = [estimate_cell(own).replace(is_strong=True) for own in scores.candidate.values()]
        is_partly_paired = any(_is_partly_paired(scores, name) for name in names)
        if scores.current and not is_partly_paired:
            columns[self.other] = [estimate_cell(scores.current.get(name)) for name in names]
            columns["Change"] = [change_cell(scores.change.get(name)) for name in names]
        if trivial:
            columns["Trivial guess"] = [format_metric(trivial[name]) if name in trivial else "" for name in names]
        blocks: list[doc.ReportBlock] = [doc.ReportTable.of(columns, zip(*columns.values(), strict=True)), *remarks]
        if is_partly_paired:
            blocks += self._both_models(f"on {self.paired_rows}", scores)
        for words, on_other_rows in self.evidence.other_rows.items():
            blocks += self._both_models(words, on_other_rows)
        if rule := self.evidence.rule:
            blocks += self._rule_table(rule)
        has_intervals = any(estimate.low is not None for estimate in scores.candidate.values())
        if has_intervals and self.evidence.dependence:
            blocks.append(doc.Paragraph(text=self.evidence.dependence, tone="muted"))
        subtitle = self._rows_in_words(scores.rows) + (", with 95% intervals" if has_intervals else "")
        return doc.ReportSection(title="Metrics", subtitle=subtitle if scores.rows else "", blocks=blocks, is_key=True)

    def _answers_sections(self, answers: Mapping[str, TargetAnswers]) -> list[doc.ReportSection]:
        """A section for each target whose objective has charts or labels to show."""
        sections = []
        for prefix, part in self.objective.by_prefix.items():
            if not (own := answers[prefix]).weights.any():
                continue
            blocks: list[doc.ReportBlock] = []
            if charts := part.charts(own):
                blocks.append(doc.Figures(figures=charts))
            blocks += _labels_table(part.scores_by_label(own))
            if blocks:
                title = f"Answers for “{part.target_name}”" if prefix else "Answers"
                subtitle = self._rows_in_words(len(own.weights))
                sections.append(doc.ReportSection(title=title, subtitle=subtitle, blocks=blocks, is_key=True))
        return sections

    def _aim_remarks(self, answers: Mapping[str, TargetAnswers]) -> list[doc.Paragraph]:
        """For each target whose thresholds were chosen for a precision or a recall, whether these rows reach it."""
        threshold = self.spec.predictions.threshold
        if threshold is None or (aim := threshold.recall or threshold.precision) is None:
            return []
        metric, remarks = "recall" if threshold.recall else "precision", []
        for prefix, part in self.objective.by_prefix.items():
            if "predictions.threshold" not in part.own_settings:
                continue
            of_target = f" for “{part.target_name}”" if prefix else ""
            start = f"The threshold's aim{of_target}, a {metric} of {aim:g},"
            if estimate := self.evidence.scores.candidate.get(prefix + metric):
                remarks.append(_aim_of_one_label(start, aim, estimate, self.kind_of_rows))
            elif (own := answers[prefix]).weights.any():
                reached = {scores.label: getattr(scores, metric) for scores in part.scores_by_label(own) if scores.rows}
                remarks.append(_aim_of_each_label(start, aim, reached, self.kind_of_rows))
        return remarks

    def _slices_sections(self) -> list[doc.ReportSection]:
        """A section for each target, with a table for each sliced column."""
        sections = []
        for (prefix, part), target in zip(self.objective.by_prefix.items(), self.evidence.targets, strict=True):
            main = target.metrics[0]
            blocks: list[doc.ReportBlock] = []
            for column, slices in self.evidence.slices.items():
                blocks += self._slice_tables(column, slices, main, prefix)
            blocks += self._legend_of_slices(main, prefix)
            title = f"Slices for “{part.target_name}”" if prefix else "Slices"
            subtitle = self._rows_in_words(self.evidence.scores.rows_of(main))
            sections.append(doc.ReportSection(title=title, subtitle=subtitle, blocks=blocks, is_key=True))
        return sections

    def _both_models(self, which_rows: str, scores: Scores) -> list[doc.ReportBlock]:
        """The metrics on which the two models were compared, under a heading that names the rows."""
        labels = self.evidence.positive_labels
        rows = (_comparison(metric_title(name, labels), scores, name) for name in scores.change)
        table = doc.ReportTable.of(["Metric", self.judged, self.other, "Change"], rows)
        return [doc.Heading(text=f"Both models {which_rows}"), table]

    def _rule_table(self, rule: RuleComparison) -> list[doc.ReportBlock]:
        """The metrics that suit the user's rule, for it and for the model."""
        labels = self.evidence.positive_labels
        rows = (_comparison(metric_title(name, labels), rule.scores, name) for name in rule.scores.candidate)
        heading = doc.Heading(text=f"Against {rule.name} {rule.rows_in_words}".strip())
        return [heading, doc.ReportTable.of(["Metric", self.judged, "Baseline", "Difference"], rows)]

    def _slice_tables(self, column: str, slices: Mapping[str, Scores], main: str, prefix: str) -> list[doc.ReportBlock]:
        """The served answers on each slice, and the change in the main metric if there is another model."""
        metric, all_scores = main.removeprefix(prefix), list(slices.values())
        names = [doc.Cell(text=value) if value else doc.Cell(text="(missing)", tone="muted") for value in slices]
        columns = [(column, names), ("Rows", [doc.Cell(text=f"{scores.rows_of(main):,}") for scores in all_scores])]
        if any(prefix in scores.counts for scores in all_scores):
            counts = [scores.counts.get(prefix) for scores in all_scores]
            columns.append(("Positives", [doc.Cell(text=f"{own.positives:,}" if own else "") for own in counts]))
            columns.append(("Flagged", [doc.Cell(text=f"{own.flagged:.1%}" if own else "") for own in counts]))
            for name in ("precision", "recall", "lift_top_10"):
                columns.append((name, [estimate_cell(scores.candidate[prefix + name]) for scores in all_scores]))
        columns.append((metric, [estimate_cell(scores.candidate[main]) for scores in all_scores]))

        compared: list[doc.ReportBlock] = []
        if any(_is_partly_paired(scores, main) for scores in all_scores):
            rows = (_comparison(name.text, scores, main) for name, scores in zip(names, all_scores, strict=True))
            heading = f"By {column}: {metric} of both models on {self.paired_rows}"
            compared.append(doc.Heading(text=heading))
            compared.append(doc.ReportTable.of([column, self.judged, self.other, "Change"], rows))
        elif any(main in scores.current for scores in all_scores):
            columns.append(
                (f"{metric}, {self.other.lower()}", [estimate_cell(s.current.get(main)) for s in all_scores])
            )
            columns.append(("Change", [change_cell(scores.change.get(main)) for scores in all_scores]))
        header, cells = zip(*columns, strict=True)
        return [doc.Heading(text=f"By {column}"), doc.ReportTable.of(header, zip(*cells, strict=True)), *compared]

    def _legend_of_slices(self, main: str, prefix: str) -> list[doc.ReportBlock]:
        slices = [(value, scores) for by_value in self.evidence.slices.values() for value, scores in by_value.items()]
        sentences = []
        if label := self.evidence.positive_labels.get(f"{prefix}recall"):
            sentences.append(
                f"Positives counts the rows that have the label “{label}”. "
                "Flagged is the share that the model gives this label."
            )
        if any(scores.candidate[main].low is None for _, scores in slices):
            sentences.append("A figure that rests on too few rows has no interval, and may be mostly chance.")
        if any(main in scores.current and main not in scores.compared for _, scores in slices):
            sentences.append("The earlier figures were recorded on that version's own test rows.")
        if any(value.startswith("(unnamed value ") for value, _ in slices):
            sentences.append("Ids and rare values are not named, since they may be personal.")
        return [doc.Paragraph(text=" ".join(sentences), tone="muted")] if sentences else []


def _is_partly_paired(scores: Scores, metric: str) -> bool:
    """Whether the two models were compared on only some of the rows that the metric was measured on."""
    return metric in scores.compared and scores.compared[metric].rows < scores.rows_of(metric)


def _own_rows(scores: Scores, metric: str) -> str:
    """On how many rows a metric was measured, if its target is missing in some."""
    return f"on {scores.rows_of(metric):,} rows" if scores.rows_of(metric) != scores.rows else ""


def _comparison(title: str, scores: Scores, metric: str) -> list[doc.Cell]:
    """A row with the two estimates that were compared and their difference. Its title says on how many rows."""
    own, other = scores.compared.get(metric, scores.candidate[metric]), estimate_cell(scores.current.get(metric))
    against = ", against the recorded score" if metric not in scores.compared and other.text else ""
    subject = doc.Cell(text=title, detail=f"on {own.rows:,} rows{against}")
    return [subject, estimate_cell(own), other, change_cell(scores.change.get(metric))]


def _aim_of_one_label(start: str, aim: float, reached: Estimate, kind_of_rows: str) -> doc.Paragraph:
    if reached.value is None:
        text = f"{start} cannot be checked, as that metric is undefined on the {kind_of_rows}."
        return doc.Paragraph(text=text, tone="wary")
    outcome = f"on the {kind_of_rows}, with {format_metric(reached.value)}."
    if reached.value >= aim:
        return doc.Paragraph(text=f"{start} held {outcome}", tone="good")
    chance = ""
    if reached.high is not None:
        chance = " Chance can explain the gap." if reached.high >= aim else " That is more than chance explains."
    return doc.Paragraph(text=f"{start} was missed {outcome}{chance}", tone="wary")


def _aim_of_each_label(start: str, aim: float, reached: dict[str, float | None], kind_of_rows: str) -> doc.Paragraph:
    if not (missed := [label for label, value in reached.items() if value is None or value < aim]):
        return doc.Paragraph(text=f"{start} held for every label that the {kind_of_rows} have.", tone="good")
    text = f"{start} was missed on the {kind_of_rows} for {len(missed):,} of {len(reached):,} labels: {listed(missed)}."
    return doc.Paragraph(text=text, tone="wary")


def _labels_table(labels: list[LabelScores]) -> list[doc.ReportBlock]:
    """A table of the commonest labels, in the model's order."""
    if not labels:
        return []
    commonest = set(sorted(labels, key=lambda scores: -scores.rows)[:_SHOWN_LABELS])
    rows = (
        (scores.label, f"{scores.rows:,}", format_metric(scores.precision), format_metric(scores.recall))
        for scores in labels
        if scores in commonest
    )
    blocks: list[doc.ReportBlock] = [doc.Heading(text="Precision and recall by label")]
    blocks.append(doc.ReportTable.of(["Label", "Rows", "precision", "recall"], rows))
    if len(commonest) < len(labels):
        cut = f"Only the {len(commonest)} commonest of {len(labels):,} labels are shown."
        blocks.append(doc.Paragraph(text=cut, tone="muted"))
    return blocks
