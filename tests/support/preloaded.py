"""What the server of forked processes imports beforehand, with the modules that gesa would import late.

chDB is not among them, as importing it starts threads that a forked process would wait for in vain.
"""

import gc
import importlib
import inspect
import sys

from gesa.cli.main import app
from tests.support.shortcuts import command_of

_MODULES = """
    gesa.agents.join gesa.agents.query gesa.agents.conversations gesa.agents.sources gesa.web.server
    gesa.client.opening gesa.client.embedded.transport gesa.client.kafka.admin gesa.files.mapping tests.support.forked
    faust.app faust.assignor faust.events faust.fixups faust.stores faust.tables faust.topics faust.transport
    faust.transport.drivers.aiokafka faust.web.drivers.aiohttp faust.worker mode.debug mode.worker redis redis.asyncio
    typer._adapters rich.console rich.progress xml.etree.ElementTree
    clickhouse_connect sklearn.ensemble sklearn.tree scipy.linalg huggingface_hub.file_download
"""

for _name in _MODULES.split():
    importlib.import_module(_name)
assert "chdb" not in sys.modules
command_of(app)
inspect.getmodule(inspect.currentframe())  # Faust asks this, and the first call resolves the path of every module
gc.freeze()
gc.set_threshold(20_000)
