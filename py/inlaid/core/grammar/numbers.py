"""JSON numbers within bounds. A digit is allowed if some number that fits begins with the text so far."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import lcm
from operator import ge, gt, le, lt

from inlaid.core.grammar.expressions import NOTHING, ByteRange, Expression, Lazy, chain, choice, optional, repeat
from inlaid.errors import InputError

LARGEST = 2**53 - 1  # JavaScript would read a larger whole number as another one
PLACES = 15
ONE: int = 10**PLACES  # numbers are held as whole multiples of the last decimal place

BOUNDS = {"minimum": ge, "exclusiveMinimum": gt, "maximum": le, "exclusiveMaximum": lt}
_EXPONENT = optional(choice("e", "E"), optional(choice("+", "-")), repeat(ByteRange(48, 57), 1, 2))


def number(limits: Mapping[str, Sequence[float]], whole: bool) -> Expression:
    """`limits` has the values that the schemas give for each of `BOUNDS` and for `multipleOf`."""

    def within(scaled: int, *names: str) -> bool:
        """This compares floats, as whoever reads the number will."""
        return all(BOUNDS[name](scaled / ONE, bound) for name in names for bound in limits[name])

    low = _first(lambda scaled: within(scaled, "minimum", "exclusiveMinimum"))
    high = _first(lambda scaled: not within(scaled, "maximum", "exclusiveMaximum")) - 1
    step = lcm(ONE if whole else 1, *map(_scaled, limits["multipleOf"]))
    positive, negative = _Magnitudes(max(low, 0), high, step), _Magnitudes(max(-high, 1), -low, step)
    digits = choice(positive.first_digit(), chain("-", negative.first_digit()))
    return digits if whole or any(limits.values()) else chain(digits, _EXPONENT)


class _Magnitudes:
    """The multiples of `step` from `low` to `high`, none of which is negative."""

    def __init__(self, low: int, high: int, step: int) -> None:
        self.low, self.high, self.step = low, high, step

    def first_digit(self) -> Expression:
        zero = chain("0", self._after(0, ONE)) if self._any(0, ONE) else NOTHING
        return choice(zero, self._whole_digit(0))

    def _any(self, start: int, width: int) -> bool:
        return min(start + width - 1, self.high) // self.step * self.step >= max(start, self.low)

    def _whole_digit(self, value: int) -> Expression:
        options = []
        for digit in range(0 if value else 1, 10):
            longer = value * 10 + digit * ONE
            if any(self._any(longer * 10**more, ONE * 10**more) for more in range(len(str(self.high // longer)))):
                options.append(chain(str(digit), Lazy(partial(self._after, longer, ONE))))
        return choice(*options)

    def _fraction_digit(self, value: int, place: int) -> Expression:
        longer = {str(digit): value + digit * place for digit in range(10)} if place else {}
        return choice(
            *[chain(d, Lazy(partial(self._after, v, place))) for d, v in longer.items() if self._any(v, place)]
        )

    def _after(self, value: int, place: int) -> Expression:
        """What may follow a number whose last digit counts `place`."""
        end = "" if self._any(value, 1) else NOTHING
        if place < ONE:
            return choice(end, self._fraction_digit(value, place // 10))
        fraction = chain(".", self._fraction_digit(value, ONE // 10)) if self.step % ONE else NOTHING
        return choice(end, fraction, self._whole_digit(value) if value else NOTHING)


def _first(holds: Callable[[int], bool]) -> int:
    """The least number for which `holds`, as it does for all above it. `bisect` takes no range this long."""
    low, high = -LARGEST * ONE, LARGEST * ONE + 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low


def _scaled(step: float) -> int:
    """The number as it was written, so that 0.1 is a tenth."""
    digits, _, exponent = repr(step).partition("e")
    whole, _, fraction = digits.partition(".")
    if (power := PLACES + int(exponent or 0) - len(fraction)) < 0:
        problem = f"the schema's multipleOf cannot be enforced with more than {PLACES} decimal places"
        raise InputError("unsupported_schema", problem, {"keyword": "multipleOf"})
    return int(whole + fraction + "0" * power)
