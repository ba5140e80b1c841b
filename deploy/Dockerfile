# From the top folder: docker build --file deploy/Dockerfile --tag gesa:0.1.0 .
FROM python:3.11.14-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY workers ./workers
RUN python -m venv /opt/gesa
RUN /opt/gesa/bin/pip install --no-cache-dir --constraint constraints.txt '.[embeddings,sources]'

FROM python:3.11.14-slim-bookworm
COPY --from=build /opt/gesa /opt/gesa
RUN useradd --uid 10001 --no-create-home gesa && install --directory --owner gesa /var/cache/gesa
ENV PATH=/opt/gesa/bin:$PATH HF_HOME=/var/cache/gesa
USER 10001
WORKDIR /var/cache/gesa
ENTRYPOINT ["gesa"]
CMD ["worker", "all"]
