"""Public data sets, which are not in the repository. Their tests are the only ones that CI lets skip."""

from pathlib import Path

DATA = Path(__file__).parents[3] / "shared" / "data"
ABSENT = "the public data is not beside the checkout"
