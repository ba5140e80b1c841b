from tests.support.events import at

CONFIG = """
[domains.renewal.features]
plan = { fact = "account", take = "last", value = "plan" }
tickets = { fact = "ticket", take = "count", within = "30d" }
spent = { fact = "payment", take = "sum", value = "amount", within = "90d" }
messages = { actions = ["reminder", "discount-*"], take = "count", within = "7d" }
days_since_call = { actions = ["call"], take = "days_since" }
"""
NOTHING = {"tickets": 0, "spent": 0, "messages": 0}


def fact(id, name="ticket", days=-1, subject="ann", **fields):
    return {"id": id, "name": name, "subject": subject, "timestamp": at(days)} | fields


def ask(client, days=0, subject="ann", features=None, candidates=("none",), **fields):
    context = {"domain": "renewal", "features": features}
    return client.recommend(context, candidates, subject=subject, as_of=None if days is None else at(days), **fields)


def features_of(client, *arguments, **fields):
    return dict(ask(client, *arguments, **fields).event.context.features or {})
