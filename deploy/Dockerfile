# The manager. From the repository's root: docker build -f deploy/Dockerfile -t vastfleet .
FROM python:3.15-slim AS build
WORKDIR /source
COPY requirements.txt ./
RUN python -m venv /opt/vastfleet && /opt/vastfleet/bin/pip install --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN /opt/vastfleet/bin/pip install --no-cache-dir --no-deps .

FROM python:3.15-slim
COPY --from=build /opt/vastfleet /opt/vastfleet
RUN useradd --uid 1000 --create-home --home-dir /var/lib/vastfleet vastfleet
USER 1000:1000
ENV PATH=/opt/vastfleet/bin:$PATH HOME=/var/lib/vastfleet VASTFLEET_NO_LOGIN_LINK=1
# Mount the settings' directory here. The fleet's identity is written to it, and must outlive the container.
VOLUME /var/lib/vastfleet
WORKDIR /var/lib/vastfleet
ENTRYPOINT ["vastfleet"]
CMD ["serve"]
