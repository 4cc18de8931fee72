FROM python:3.14-slim-trixie

# For a container that runs alone. With ALLOCATOR_REDIS_URL it is not started.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src

RUN useradd --uid 10001 --create-home allocator && install -d -o allocator -g allocator -m 700 /data
USER 10001
ENV ALLOCATOR_HOST=0.0.0.0 ALLOCATOR_PORT=8000 ALLOCATOR_DATA_DIR=/data
VOLUME /data
EXPOSE 8000

HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import http.client, os; p = os.environ['ALLOCATOR_PORT']; c = http.client.HTTPConnection('127.0.0.1', int(p) if p.isdigit() else 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["allocator", "serve"]
