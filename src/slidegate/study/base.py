"""What every section of the study file has in common."""

from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from slidegate.errors import suggest

T = TypeVar("T")

OneOrMore = Annotated[
    list[T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]
# Names end up in paths, column headers and MLflow keys.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=64)]


class Section(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )
    shorthand: ClassVar[str | None] = None
    """The key to set when the user writes a single word in place of the whole section."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if isinstance(data, str) and cls.shorthand:
            return {cls.shorthand: data}
        if not isinstance(data, dict):
            return data
        known = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key in data:
            if key not in known:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), known)}")
        # A key whose entries are all commented out reads as null.
        return {
            key: value
            for key, value in data.items()
            if value is not None or not _may_be_empty(known[key].default)
        }


def _may_be_empty(default: object) -> bool:
    return isinstance(default, Section) or default in ([], {})


def problems_of(error: ValidationError) -> list[str]:
    """Return a line for each problem in the settings, starting with its dotted key."""
    return list(dict.fromkeys(_describe(problem) for problem in error.errors()))


def _describe(problem: ErrorDetails) -> str:
    where = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        message = "this key is required"
    elif problem["type"] == "model_type":
        message = "expected keys and values here"
    elif problem["type"] != "value_error" and isinstance(problem["input"], str):
        message += f", not '{problem['input']}'"
    return f"{where}: {message}" if where else message
