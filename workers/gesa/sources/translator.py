"""All the sources: from a record of one of their topics to the events that it gives."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gesa.decoding.records import Record
from gesa.decoding.values import as_scalar
from gesa.errors import Refused
from gesa.settings import Settings
from gesa.sources.changes import is_removal
from gesa.sources.formats import RecordDecoder
from gesa.sources.mapping import Mapped, Mapping
from gesa.sources.registry import Registry
from gesa.sources.rejects import time_of


class Translator:
    """Raises SettingsError when it is made, and later only Unavailable."""

    def __init__(self, settings: Settings) -> None:
        self.registry = Registry(settings)
        self.mappings = defaultdict[str, list[Mapping]](list)  # by topic
        for number, source in enumerate(settings.sources):
            self.mappings[source.topic].append(Mapping(source, number, settings.limits))
        self._decoder = RecordDecoder(self.registry)

    def translate(
        self, mappings: Sequence[Mapping], partition: int, record: Record
    ) -> Iterator[tuple[Mapping, Mapped]]:
        """A null value gives nothing. So does a row's deletion, unless the source looks at `op` or `before`."""
        if record.value is None:
            return
        format = ""
        for mapping in mappings:
            try:
                if format != mapping.source.format:
                    values = self._decoder.values(record.value, record.headers, mapping.source.format)
                    format = mapping.source.format
            except Refused as refusal:
                yield mapping, Mapped(0, {}, refusal=refusal.with_traceback(None))
                continue
            for number, value in enumerate(values):
                if "op" in value and is_removal(value) and not mapping.names & {"op", "before"}:
                    continue
                value["_timestamp"] = time_of(record)
                if "_key" in mapping.names:
                    value["_key"] = self._decoder.key(record.key, record.headers, format)
                if "_headers" in mapping.names:
                    value["_headers"] = {name: as_scalar(content) for name, content in record.headers}
                # The time tells a record from one at the same offset of an earlier topic of this name.
                position = partition, record.offset, record.timestamp, number
                for mapped in mapping.events(value, position):
                    yield mapping, mapped
