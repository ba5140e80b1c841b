"""A Faust app of your own beside gesa: it grades each action, and prints the episodes that come of that.

GESA_KAFKA=host:port python examples/faust_app.py worker --without-web
"""

import os

import faust

import gesa
import gesa.faust

app = faust.App(f"{os.environ.get('GESA_PREFIX', 'gesa')}-grader", broker=f"kafka://{os.environ['GESA_KAFKA']}")
topics = gesa.faust.topics(app)


@app.agent(topics.actions)
async def grade(actions):
    async for event in actions:
        outcome = gesa.Outcome(event.id, success=event.action.type == "restart", scope=event.scope)
        await topics.outcomes.send(key=event.id, value=outcome)


@app.agent(topics.episodes)
async def report(episodes):
    async for episode in episodes:
        if episode:  # None says that one has lost its outcome
            print(f"{episode.id}: {episode.action.type} earned {episode.outcome.reward:g}")


if __name__ == "__main__":
    app.main()
