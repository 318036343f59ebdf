distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: /tls/ca.crt
      scheduler: {cert: /tls/tls.crt, key: /tls/tls.key}
      worker: {cert: /tls/tls.crt, key: /tls/tls.key}
      client: {cert: /tls/tls.crt, key: /tls/tls.key}
