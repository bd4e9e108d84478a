ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
ENV PATH=/opt/fraudgate/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN python -m venv /opt/fraudgate

# The libraries come first, so that a change of code or model does not download them again.
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *p['optional-dependencies']['postgres'], sep='\n')" > requirements.txt \
    && pip install --constraint constraints.txt --requirement requirements.txt

COPY . .
RUN pip install --constraint constraints.txt ".[postgres]" && pip uninstall --yes pip setuptools

# Compile the history kernel, for any processor of this architecture. Two entities reach all of it.
RUN NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=/opt/fraudgate/numba python -c "\
from fraudgate.features.history.warming import Recipe, warm_up; \
warm_up(Recipe(entities=[('card', ['card']), ('shop', ['shop'])], label_delay=0, has_amount=True))" \
    && install -m 755 deploy/entrypoint.sh /opt/fraudgate/bin/entrypoint

# An image whose command or bundle does not load fails here, and not when it is deployed.
RUN fraudgate --help > /dev/null && python -c "from fraudgate import Scorer; Scorer.load()"

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /state --shell /usr/sbin/nologin fraudgate \
    && install -d -m 700 -o 10001 -g 10001 /state
COPY --from=build /opt/fraudgate /opt/fraudgate
ENV PATH=/opt/fraudgate/bin:$PATH NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=/tmp/numba
USER 10001:10001
WORKDIR /state
VOLUME /state
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=60s CMD ["python", "-S", "-c", \
    "import http.client as h, os, ssl; tls = os.environ.get('FRAUDGATE_TLS_CERT') and {'context': ssl._create_unverified_context()}; c = (h.HTTPSConnection if tls else h.HTTPConnection)('127.0.0.1', 8000, timeout=2, **tls or {}); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["entrypoint"]
CMD ["serve", "--host", "0.0.0.0"]
