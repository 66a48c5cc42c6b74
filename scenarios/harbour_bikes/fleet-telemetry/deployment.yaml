image: harbour/fleet-telemetry:1.9.2
replicas: 1
resources:
  cpu: 500m
  memory: 256Mi
