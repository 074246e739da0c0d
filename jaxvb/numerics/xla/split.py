"""Complex arrays as two real ones. XLA's loops over interleaved complex numbers do not vectorise on the CPU."""

from dataclasses import dataclass

import jax
from jaxtyping import Array, Complex, Float, Inexact


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Split:
    real: Float[Array, "..."]
    imag: Float[Array, "..."]

    @classmethod
    def of(cls, values: Inexact[Array, "..."]) -> "Split":
        return cls(values.real, values.imag)

    def joined(self) -> Complex[Array, "..."]:
        return jax.lax.complex(self.real, self.imag)

    def conj(self) -> "Split":
        return Split(self.real, -self.imag)

    def __getitem__(self, index: object) -> "Split":
        return Split(self.real[index], self.imag[index])

    def __add__(self, other: "Split") -> "Split":
        return Split(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Split") -> "Split":
        return Split(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Split | Array | float") -> "Split":
        if not isinstance(other, Split):
            return Split(self.real * other, self.imag * other)
        return Split(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)
