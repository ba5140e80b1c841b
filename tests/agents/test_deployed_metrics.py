import re
from pathlib import Path

from prometheus_client import REGISTRY

import gesa.metrics  # noqa: F401

ROOT = Path(__file__).parents[2]
ENDINGS = {"counter": ["_total"], "gauge": [""], "histogram": ["", "_bucket"]}


def named_in(*paths):
    return {name for path in paths for name in re.findall(r"\bgesa_[a-z_]+", path.read_text())}


def test_the_deployment_and_the_manual_name_the_metrics_that_exist():
    families = [family for family in REGISTRY.collect() if family.name.startswith("gesa_")]
    series = {family.name + ending for family in families for ending in ENDINGS[family.type]}
    assert {"gesa_lag"} < named_in(*(path for path in (ROOT / "deploy").rglob("*") if path.is_file())) <= series
    assert named_in(ROOT / "docs/monitoring.md") == {name for name in series if not name.endswith("_bucket")}
