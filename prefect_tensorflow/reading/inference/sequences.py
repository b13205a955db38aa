"""The columns of sequence models: which is the input, what its tokens are, and their vocabulary files."""

from prefect_tensorflow.errors import InvalidSpecError, listed, quoted
from prefect_tensorflow.objectives import declared_objective
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.features import ImageFeature
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.locations import StorageOptions

VocabularyFiles = dict[str, list[str]]
"""The tokens in each sequence column's vocabulary file, by the column's name."""


def source_column(spec: Spec, columns: list[Column]) -> str:
    """The name of a sequence model's input: the column listed under `features`, or else the only one that fits."""
    objective = declared_objective(spec)
    kind = objective.source_type
    features = [feature for feature in spec.features if feature.column != spec.target]
    not_features = {*spec.targets, spec.key, spec.train.weight_column, *spec.ignore}
    not_features.update(spec.data.entity_columns if spec.data.entity else ())
    others = [column for column in columns if column.name not in not_features and not column.is_replaced]
    usable_types = ("image",) if kind == "image" else ("category", "text", "set")
    names = [feature.column for feature in features] or [c.name for c in others if c.type in usable_types]
    if not names and kind == "sequence":
        names = [column.name for column in others]
    if len(names) != 1 or any(feature.type != kind for feature in features):
        found = f"It could be {listed(names)}." if len(names) > 1 else f"There is no {kind} column."
        advice = f"Name it, and no other, as in features: [{{column: NAME, type: {kind}}}]. {objective.source_advice}"
        raise InvalidSpecError(f"model: {spec.model.type} learns from one {kind} column. {found} {advice}".strip())
    if names[0] in spec.definitions.derived:
        problem = f"{spec.model.type} takes its input as the files have it, and {quoted(names[0])} is derived"
        raise InvalidSpecError(f"model: {problem}. Only its target and data.where can use expressions.")
    if kind == "image" and features not in ([], [ImageFeature(column=names[0])]):
        raise InvalidSpecError("features: ctc reads grey lines of any width, and takes no settings but model.height.")
    return names[0]


def as_source(column: Column, spec: Spec, has_spaces: bool) -> Column:
    """The column as a sequence model's input: an image of a line for `ctc`, and otherwise a sequence."""
    if height := spec.model.traits.line_height:
        return column.replace(line_height=height)
    return as_sequence(column, spec, has_spaces)


def as_sequence(column: Column, spec: Spec, has_spaces: bool) -> Column:
    """The column as a sequence of tokens. The items of a list are its tokens, unless the spec chooses others."""
    feature, objective = spec.sequence(column.name), declared_objective(spec)
    return column.replace(
        type="sequence",
        repeated=False,
        length=None,
        spellings=[],
        code_width=None,
        is_flag=False,
        tokens=objective.tokens(feature.tokens or ("spaced" if column.repeated else None), has_spaces),
        max_length=feature.max_length or objective.max_tokens,
    )


def read_vocabularies(spec: Spec, options: StorageOptions) -> VocabularyFiles:
    """The tokens of each vocabulary file that the spec names, by column."""
    vocabularies = {}
    for feature in spec.features:
        if feature.type == "sequence" and feature.vocabulary:
            tokens = sources.read_lines(feature.vocabulary, options)
            if "" in tokens or not tokens:
                line = tokens.index("") + 1 if tokens else 1
                where = f"{sources.without_query(feature.vocabulary)}, line {line}"
                raise InvalidSpecError(f"{where}: each line of a vocabulary must hold one token. Fill it or remove it.")
            vocabularies[feature.column] = tokens
    return vocabularies


def with_vocabularies(schema: Schema, spec: Spec, vocabularies: VocabularyFiles) -> Schema:
    """The schema with the vocabularies on their columns, each of which is split into the kind of token in its file."""

    def with_vocabulary(column: Column) -> Column:
        if not (vocabulary := vocabularies.get(column.name)):
            return column
        kind = column.tokens
        if not spec.sequence(column.name).tokens and kind != "terms":
            are_letters = kind == "spaced" and all(len(token) == 1 for token in vocabulary)
            kind = "characters" if are_letters or " " in vocabulary else kind
        # `words` sets punctuation apart with marks of its own, which a user's vocabulary does not have.
        return column.replace(vocabulary=vocabulary, tokens="spaced" if kind == "words" else kind)

    return schema.replace(columns=[with_vocabulary(column) for column in schema.columns])
