# From the repository's root: docker build --file deploy/Dockerfile --tag tackroom .
FROM python:3.12-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git \
    && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN python -m venv /opt/tackroom \
    && /opt/tackroom/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[s3]' \
    && rm -rf /source \
    && useradd --create-home --uid 1000 tackroom \
    && install -d -o tackroom -m 700 /data /files /agents

USER tackroom
WORKDIR /agents
ENV PATH=/opt/tackroom/bin:$PATH TACKROOM_HOME=/data
EXPOSE 8000
ENTRYPOINT ["tackroom"]
CMD ["up", "--host", "0.0.0.0", "--port", "8000"]
