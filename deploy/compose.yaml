# See docs/clusters.md. No port is published.
x-somvoc: &somvoc
  build: {context: .., dockerfile: deploy/Dockerfile}
  user: "${OWNER:-1000:1000}"
  environment: {HOME: /tmp}
  volumes:
    - ./tls:/tls:ro
    - ${IMAGES:?set IMAGES to the directory of images}:/images:ro
    - ${RUNS:?set RUNS to a directory for the runs}:/runs

services:
  scheduler:
    <<: *somvoc
    command: dask scheduler --protocol tls --no-dashboard --dashboard-address 127.0.0.1:8787
  worker:
    <<: *somvoc
    command: dask worker tls://scheduler:8786 --nthreads 1 --no-dashboard --dashboard-address 127.0.0.1:0
    deploy: {replicas: 2}
  somvoc:
    <<: *somvoc
    entrypoint: somvoc
    profiles: [client]
    depends_on: [scheduler, worker]
