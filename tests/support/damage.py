from contextlib import contextmanager


@contextmanager
def damaged(broker, topic, text):
    """Meanwhile, a record that holds the text fails its checksum. It must be stored uncompressed."""
    segments = broker.log_file.parent.glob(f"data/{topic}-*/*.log")
    segment, start = next((path, at) for path in segments if (at := path.read_bytes().find(text.encode())) >= 0)
    with segment.open("r+b", buffering=0) as file:
        file.seek(start)
        file.write(b"\0")
        yield
        file.seek(start)
        file.write(text.encode())
