"""Option types for numbers as people type them."""

import math

import click


class Fraction(click.ParamType[float]):
    """0.13 or 13%."""

    name = "number"

    def convert(self, value: str | float, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            self.fail(f"{text!r} is not a finite number.", param, ctx)
        return number / 100 if text.endswith("%") else number


class Fractions(click.ParamType[list[float]]):
    """Numbers with commas between them. Each may carry a label, as in A=1,B=2."""

    name = "numbers"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> list[float]:
        return [Fraction().convert(part.rpartition("=")[2], param, ctx) for part in value.split(",")]
