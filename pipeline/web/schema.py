"""The OpenAPI document, brought in line with what the routes really send."""

from typing import Any

_FAILURE = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}


def complete(document: dict[str, Any]) -> dict[str, Any]:
    """Add the twin of each `*_ns` time, and put our failure in the place of FastAPI's."""
    schemas = document["components"]["schemas"]
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    for schema in schemas.values():
        _add_twins(schema)
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "A failure", "content": _FAILURE}
    return document


def _add_twins(schema: dict[str, Any]) -> None:
    fields = schema.get("properties", {})
    for name, field in list(fields.items()):
        kinds = [option.get("type") for option in field.get("anyOf", [field])]
        if name.endswith("_ns") and name[:-3] not in fields and "integer" in kinds:
            fields[name[:-3]] = {
                "type": ["string", "null"] if "null" in kinds else "string",
                "format": "date-time",
                "description": f"{name} in RFC 3339 with nine digits; JavaScript rounds integers.",
                "readOnly": True,
            }
