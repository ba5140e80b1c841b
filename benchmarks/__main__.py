"""Speed, side by side on one local stack. Run it on an otherwise idle machine."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    bystander,
    clients,
    dashboard,
    decisions,
    facts,
    join,
    latency,
    loading,
    retrieve,
    rules,
    scopes,
    serving,
    sources,
    trickle,
    upkeep,
    verdict,
)
from gesa.local.stack import local_stack

PARTS = {
    "loop": decisions.measure_loop,
    "decisions": decisions.measure_backlog,
    "sharing": decisions.measure_sharing,
    "local": serving.measure_local,
    "serve": serving.measure_serve,
    "restart": serving.measure_restart,
    "life": join.measure_life,
    "parts": join.measure_parts,
    "subjects": join.measure_subjects,
    "backlog": join.measure_backlog,
    "sources": sources.measure,
    "clients": clients.measure,
    "loading": loading.measure,
    "latency": latency.measure_join,
    "queries": latency.measure_queries,
    "retrieve": retrieve.measure,
    "dashboard": dashboard.measure,
    "verdict": verdict.measure,
    "rules": rules.measure_decisions,
    "score": rules.measure_score,
    "facts": facts.measure,
    "scopes": scopes.measure,
    "bystander": bystander.measure,
    "credits": upkeep.measure_credits,
    "status": upkeep.measure_status,
    "retention": upkeep.measure_retention,
    "trickle": trickle.measure,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--episodes", type=int, default=100_000, help="in each backlog")
parser.add_argument("--history", type=int, default=10_000_000, help="episodes in the large store")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--minutes", type=float, default=30, help="of the trickle")
parser.add_argument("--only", nargs="+", metavar="CONTENDER", help="of the join")
parser.add_argument("--baseline", metavar="COMMIT", help="whose `gesa serve` takes turns with this code's")
options = parser.parse_args()
with tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder, local_stack(Path(folder), disposable=True) as stack:
    for part in options.parts:
        PARTS[part](stack, options)
