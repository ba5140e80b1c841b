import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "starts"),
    [
        ("model_routing", ["small <- Translate", "large <- Prove"]),
        ("own_policy", ["billing -> finance, expecting 0.", "access -> security, expecting 0."]),
        ("offers", ["runner -> new-shoes", "reader -> new-books", "cook -> new-pans"]),
    ],
)
def test_the_example_learns(name, starts):
    done = subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], capture_output=True, text=True, check=True)
    assert [line[: len(start)] for line, start in zip(done.stdout.splitlines(), starts, strict=True)] == starts
