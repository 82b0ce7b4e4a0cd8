"""A small array inside a card, where every backend can read it."""

import base64
import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveInt, SerializationInfo, field_serializer, model_validator

from capsight.models.configs import FrozenModel

# The `context` of `model_dump_json` for a card that people read.
OMIT_ARRAY_DATA = {"omit_array_data": True}
_DTYPE = np.dtype("<f2")


class StoredArray(FrozenModel):
    shape: tuple[PositiveInt, ...]
    data: Annotated[str, Field(repr=False)]  # little-endian float16 in Base64

    @classmethod
    def encode_array(cls, array: np.ndarray) -> Self:
        return cls(
            shape=array.shape, data=base64.b64encode(array.astype(_DTYPE).tobytes()).decode()
        )

    def decode_array(self) -> np.ndarray:
        """Return the values as float32."""
        values = np.frombuffer(base64.b64decode(self.data, validate=True), _DTYPE)
        if values.size != (size := math.prod(self.shape)):
            raise ValueError(f"data has {values.size} values, expected {size}")
        return values.reshape(self.shape).astype(np.float32)

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        if not np.isfinite(self.decode_array()).all():
            raise ValueError("data has values that are not finite")
        return self

    @field_serializer("data")
    def _serialize_data(self, data: str, info: SerializationInfo) -> str:
        return "..." if info.context == OMIT_ARRAY_DATA else data
