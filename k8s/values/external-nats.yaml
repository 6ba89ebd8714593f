# Add to another file. The Secret has a URL, such as tls://solver:PASSWORD@nats.bus.svc:4222, for each user of
# charts/rollbook/files/nats-permissions.yaml.
nats:
  external:
    secret: nats-urls
    caSecret: nats-ca
    egress:
      - to:
          - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: bus}}
        ports: [{port: 4222}]

# Used only with keda.yaml.
keda:
  monitoringEndpoint: nats-headless.bus.svc:8222
