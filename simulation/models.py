"""The leakage and scope models of a simulated campaign."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

# These bounds keep a sample under 2^31 in the engine's fixed point: 20 words of 5 terms of 32
# bits, at a weight of 10 and a gain of 256, times 256. A longer VLDM that wraps is still clipped.
Weight = Annotated[float, Field(ge=0, le=10)]


class LeakageModel(BaseModel):
    """A sample is a weighted count of bits, summed over all that an instruction or cycle writes.

    Distances and weights differ by default. Were they equal, each 1 that a register held would
    hide the bit that replaces it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    model: Literal["instruction", "cycle"] = "instruction"  # what one sample covers
    register_distance: Weight = 1.0  # between a register's old and new value
    register_weight: Weight = 0.5  # of its new value
    memory_distance: Weight = 1.0  # between a stored value and the one that it replaces
    bus_distance: Weight = 1.0  # between a loaded or stored value and the one before it
    bus_value: Weight = 0.5  # the weight of that value
    bus_address: Weight = 0.5  # and of its address
    operand_distance: Weight = 1.0  # between an operand and the last on its bus; per cycle only

    @model_validator(mode="after")
    def _sees_data(self) -> "LeakageModel":
        if not self.per_cycle and "operand_distance" in self.model_fields_set:
            raise ValueError('operand_distance needs model = "cycle"')
        if not any(self.weights().values()):
            raise ValueError("every weight is 0, so no test could find a leak")
        return self

    @model_serializer(mode="wrap")
    def _keys_in_use(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A campaign's identity holds these, and must not change with keys that it does not use."""
        unused = () if self.per_cycle else ("model", "operand_distance")
        return {key: value for key, value in dump(self).items() if key not in unused}

    @property
    def per_cycle(self) -> bool:
        return self.model == "cycle"

    def weights(self) -> dict[str, float]:
        return self.model_dump(exclude={"model"})

    def describe(self) -> str:
        terms = (f"{w:g} × {name.replace('_', ' ')}" for name, w in self.weights().items() if w)
        return f"one sample per {self.model}: " + " + ".join(terms)


class ScopeModel(BaseModel):
    """Gaussian noise, a gain, and an ADC that clips."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    noise: Annotated[float, Field(ge=0, le=100)] = 2.0  # σ, in bits of leakage
    gain: Annotated[float, Field(ge=1 / 16, le=256)] = 2.0  # codes per bit
    adc_bits: Annotated[int, Field(ge=4, le=16)] = 12

    @property
    def rails(self) -> tuple[int, int]:
        return -(1 << self.adc_bits - 1), (1 << self.adc_bits - 1) - 1

    @property
    def baseline(self) -> int:
        """The code of no leakage: a sixteenth of the way up, which leaves room for noise."""
        return self.rails[0] + (1 << self.adc_bits - 4)

    def describe(self) -> str:
        return f"noise σ = {self.noise:g} bits, {self.gain:g} codes a bit, {self.adc_bits}-bit ADC"
