"""Takes a simulated company from its old rule to advice that is shown to pay. Its months are played in the past.

In this folder, with confluent-kafka[avro] installed, and no .gesa from an earlier tour:

    gesa up                          # in a shell of its own
    set -a; . .gesa/env; set +a
    python tour.py
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from company import DAY, Company
from registry import Registry

IMPORT = """import history.csv --with-facts --domain renewal --map id=renewal --map subject=customer \\
    --map timestamp=sent_at --map action.type=offer --map action.parameters.off=off"""


def gesa(command, *, is_shown=True):
    arguments = [sys.executable, "-m", "gesa", *shlex.split(command.replace("\\\n", ""))]
    if is_shown:
        print(f"\n$ gesa {command}", flush=True)
    return subprocess.run(arguments, check=True, stdout=None if is_shown else subprocess.PIPE).stdout


def let_gesa_catch_up():
    while json.loads(gesa("status", is_shown=False))["lag"]:
        time.sleep(0.5)


def configure(command):
    gesa(command)
    time.sleep(5)  # the workers look for changed settings every two seconds


def tour(company, weeks):
    print("1. The import. The table says only what was sent to whom; the topics know the rest.")
    company.look_back(Path("history.csv"))
    let_gesa_catch_up()
    gesa(IMPORT)
    let_gesa_catch_up()
    gesa(f"recommend renewal --subject c{company.customers}")

    print("\n2. A preview. For a week the old rule decides, and gesa notes what it would have done.")
    configure("config set domains.renewal.apprentice true")
    company.work(7)
    let_gesa_catch_up()
    gesa("evaluate --policy none")

    print("\n3. Going live, with a holdout.")
    configure("config unset domains.renewal.apprentice")
    company.gains = {False: [], True: []}
    for week in range(1, weeks + 1):
        company.work(7)
        print(f"Week {week}: {company.calls.total():,} calls so far", flush=True)
    company.let_pass(14)
    let_gesa_catch_up()

    print("\n4. The limits, as the company has counted them.")
    print(f"The most calls on a day: {max(company.calls.values())} of 10.")
    print(f"The most discounts in a month: {max(company.discounts.values()):,.0f} of 9,000.")
    print(f"Discounts for students, or in Germany: {company.forbidden}.")

    print("\n5. Does it pay?")
    gesa("evaluate --policy none")
    print(f"\nThe true gain for a month, which only a simulation can know: {company.true_gain():,.0f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--registry-port", type=int, default=8081)
    parser.add_argument("--weeks", type=int, default=10, help="of live advice")
    options = parser.parse_args()
    if "GESA_KAFKA" not in os.environ:
        parser.error("GESA_KAFKA is not set; start `gesa up`, and load .gesa/env")
    start = (datetime.now(UTC) - (7 * options.weeks + 21) * DAY).replace(day=1, hour=0, minute=0, second=0)
    company = Company(os.environ["GESA_KAFKA"], Registry(options.registry_port).url, "gesa.recommendations", start)
    try:
        tour(company, options.weeks)
    finally:
        company.close()
