"""The parts of the endpoint's OpenAPI schema that all models share."""

from typing import Any

from prefect_tensorflow.schema.columns import Column

JsonSchema = dict[str, Any]

_JSON_TYPES = {"number": "number", "vector": "array", "set": "array"}
_FORMS = {"timestamp": "a date or a time, best in ISO 8601", "image": "an image file in base64"}


def schema_of(column: Column) -> JsonSchema:
    """A column's values, as far as its type tells."""
    kinds = [_JSON_TYPES.get(column.type, "string"), "null"]
    return {"type": kinds, "description": _FORMS.get(column.type, column.type)}


def predict_operation(
    columns: dict[str, JsonSchema],
    required: list[str],
    example: list[dict[str, Any]],
    fields: dict[str, JsonSchema],
    answers: str,
) -> dict[str, Any]:
    """`POST /predict` for rows with these columns, and predictions with these fields. `answers` says what it gives."""
    rows = {"type": "array", "items": {"type": "object", "properties": columns, "required": required}}
    body = {"schema": _object(rows=rows), "example": {"rows": example}}
    answer = _object(
        version={"type": "integer"},
        predictions={"type": "array", "items": {"type": "object", "properties": fields}},
        unknown={
            "type": "object",
            "additionalProperties": {"type": "integer"},
            "description": "By column, how many rows have a value that the model never saw, or no table knows",
        },
        notes={"type": "array", "items": {"type": "string"}, "description": "What makes predictions less reliable"},
    )
    return {
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": {"200": {"description": answers, "content": {"application/json": {"schema": answer}}}},
    }


def _object(**properties: Any) -> JsonSchema:
    return {"type": "object", "properties": properties, "required": list(properties)}
