"""The base class of the config's sections.

It has a module of its own because a component's cache key covers every module that it imports.
"""

from pydantic import BaseModel, ConfigDict


class BaseSettings(BaseModel):
    """An immutable config section that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
