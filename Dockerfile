ARG BASE=docker.io/library/python:3.13.7-slim-bookworm

FROM ${BASE} AS build
COPY pyproject.toml README.md /src/
COPY service /src/service
RUN python3 -m venv /opt/prefixhunter \
    && /opt/prefixhunter/bin/pip install --no-cache-dir '/src[kafka,cluster]'

FROM ${BASE}
# Numba keys its cache by CPU model: "generic" kernels are good on any host of this architecture.
ENV PATH=/opt/prefixhunter/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    NUMBA_CACHE_DIR=/var/cache/prefixhunter
COPY --from=build /opt/prefixhunter /opt/prefixhunter
RUN useradd --uid 10001 --no-create-home prefixhunter \
    && install -d -o prefixhunter /var/lib/prefixhunter /var/cache/prefixhunter /tokens/read /tokens/ingest
USER 10001
WORKDIR /var/lib/prefixhunter
RUN python -m prefixhunter.cli.warmup

ENV PREFIXHUNTER_LISTEN=0.0.0.0:8080 \
    PREFIXHUNTER_STATE=/var/lib/prefixhunter
VOLUME /var/lib/prefixhunter
EXPOSE 8080 2055/udp
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
ENTRYPOINT ["prefixhunter"]
CMD ["serve"]
