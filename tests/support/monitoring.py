"""A worker's monitoring port."""

import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def fetch(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def scrape(port):
    families = text_string_to_metric_families(fetch(port, "/metrics")[1])
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
