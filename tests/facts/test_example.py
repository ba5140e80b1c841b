import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gesa.local.servers import free_port
from tests.local.test_local_stack import running_stack
from tests.support.commands import json_lines, run_gesa

EXAMPLE = Path(__file__).parents[2] / "examples" / "renewals"


@pytest.mark.slow
@pytest.mark.timeout(2400)
def test_a_company_goes_from_its_old_rule_to_a_measured_gain_with_nothing_but_a_file_between(stack):
    port = free_port()
    Path("gesa.toml").write_text((EXAMPLE / "gesa.toml").read_text().replace(":8081", f":{port}"))
    with running_stack(signal.SIGTERM) as env:
        command = [sys.executable, EXAMPLE / "tour.py", f"--registry-port={port}"]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        [evaluation] = json_lines(run_gesa("evaluate", "--json", "--policy=none", env=env).stdout)
        status = json.loads(run_gesa("status", env=env).stdout)
        episodes = json_lines(run_gesa("export", "--pending", env=env).stdout)

    def told(pattern):
        return float(re.search(rf"{pattern}: (-?[\d,]+)", done.stdout)[1].replace(",", ""))

    assert (status["rejects"], status["orphans"]) == (0, 0)
    assert {tuple(each["context"]["features"]) for each in episodes} == {
        ("plan", "price", "country", "tenure", "tickets")
    }
    assert max(each["context"]["features"]["tickets"] for each in episodes) == 4  # a fifth comes only afterwards
    assert evaluation["preview"] and "unsubscribed" in evaluation["metrics"]
    assert (told("calls on a day"), told("in Germany")) == (10, 0) and 7000 < told("discounts in a month") <= 9000
    gain = evaluation["uplift"]["perMonth"]
    assert gain["low"] < told("can know") < gain["high"] and told("can know") > 15_000
