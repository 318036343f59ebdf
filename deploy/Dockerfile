# From the project's root: docker build -f deploy/Dockerfile -t somvoc-dask .
FROM python:3.14-slim
COPY pyproject.toml README.md LICENSE /source/
COPY somvoc_dask /source/somvoc_dask
RUN pip install --no-cache-dir "/source[parquet,s3,tls]" && useradd --create-home --uid 1000 somvoc
# Every Dask process refuses to talk without the certificates that are mounted at /tls.
COPY deploy/tls.yaml /etc/dask/tls.yaml
USER 1000
WORKDIR /home/somvoc
ENV HOME=/home/somvoc
# Dask's own setting returns each image's scratch memory to the system, and faults it in again.
ENV MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=134217728
CMD ["somvoc", "--help"]
