"""The base of all parts of the spec, and the part that names a class of the user's own."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, field_validator, model_validator
from pydantic_core import PydanticCustomError

from prefect_tensorflow.errors import quoted, suggestion


class Section(BaseModel):
    """Immutable settings that refuse unknown keys. A field's docstring describes it in the UI and the docs."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys_of_section(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in valid and key not in cls.model_fields:
                owner = f" for type {given['type']}" if "type" in given and "type" in valid else ""
                places = [quoted(f"{name}.{key}") for name in cls._sections_with(key)]
                advice = f"Did you mean {' or '.join(places)}?" if places else suggestion(str(key), valid)
                context = {"key": str(key), "owner": owner, "advice": advice}
                raise PydanticCustomError("unknown_key", "unknown key{owner}. {advice}", context)
        # A form sends null for a section that is left at its defaults.
        sections = {name for name, field in cls.model_fields.items() if isinstance(field.default, Section)}
        return {key: value for key, value in given.items() if value is not None or key not in sections}

    @classmethod
    def _sections_with(cls, key: Any) -> Iterator[str]:
        """Yields the name of each section directly below this one that has the key."""
        for name, field in cls.model_fields.items():
            if any(key in section.model_fields for section in _sections_in(field.annotation)):
                yield name


def _sections_in(annotation: Any) -> Iterator[type[Section]]:
    """Yields the sections that a field may hold, but not as items of a list or a mapping."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    elif get_origin(annotation) not in (list, dict):
        for choice in get_args(annotation):
            yield from _sections_in(choice)


def type_defaults_to(default: str | Callable[[dict[str, Any]], str]) -> BeforeValidator:
    """Returns a validator that lets a choice among sections leave out its `type`, or be only the type's name.

    `default` is a type, or a function that chooses one by the keys that are given.
    """

    def complete(given: Any) -> Any:
        if isinstance(given, str):
            return {"type": given}
        if not isinstance(given, dict):
            return given
        return {"type": default(given) if callable(default) else default, **given}

    return BeforeValidator(complete)


class Custom(Section):
    """A class of your own."""

    type: Literal["custom"] = "custom"
    class_: str = Field(alias="class")
    """`module:Name` or `path/to/file.py:Name`. A module beside the spec is found first."""
    params: dict[str, JsonValue] = {}
    """Keyword arguments for its constructor."""

    @field_validator("class_")
    @classmethod
    def _normalise(cls, reference: str) -> str:
        module, _, name = reference.rpartition(":" if ":" in reference else ".")
        if not module or not name.isidentifier():
            raise ValueError("write it as module:Name, or as file.py:Name.")
        return f"{module}:{name}"

    def resolved(self, folder: Path) -> Self:
        """Returns a copy with the module's absolute path if it lies in the folder, so that a worker finds it too."""
        module, _, name = self.class_.rpartition(":")
        if module.endswith(".py"):
            return self.model_copy(update={"class_": f"{folder / module}:{name}"})
        if (file := folder / f"{module.replace('.', '/')}.py").is_file():
            return self.model_copy(update={"class_": f"{file}:{name}"})
        return self
