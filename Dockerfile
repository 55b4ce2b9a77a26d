# Any image with glibc, Python 3.14 and its venv module.
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS build
RUN python3 -m venv /opt/gearbox
COPY . /src
RUN /opt/gearbox/bin/pip install --no-cache-dir --only-binary :all: --constraint /src/constraints.txt /src

FROM ${BASE}
# Group 0 may write too, since that is the group of any other id given to `docker run --user`.
RUN useradd --uid 1000 --create-home gearbox \
    && install -d -o gearbox -g 0 -m 770 /data /etc/gearbox
COPY --from=build /opt/gearbox /opt/gearbox

# The config is /etc/gearbox/config.yaml. Named by GEARBOX_CONFIG, it would have to exist.
ENV PATH=/opt/gearbox/bin:$PATH \
    XDG_CONFIG_HOME=/etc \
    GEARBOX_DATA_DIR=/data
USER 1000
VOLUME /data
EXPOSE 4327

# Asks at the address that the server wrote down, and never through an HTTP_PROXY.
HEALTHCHECK --interval=30s --timeout=5s --start-period=15s CMD ["python", "-c", \
    "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open(open('/data/address').read() + '/gearbox/api/health')"]

ENTRYPOINT ["gearbox"]
CMD ["serve", "--host", "0.0.0.0", "--port", "4327"]
