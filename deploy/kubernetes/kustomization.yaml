# Needs Kafka, Redis and ClickHouse, KEDA for scaling.yaml, and a Secret `gesa`; see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs: { app.kubernetes.io/name: gesa }
    includeSelectors: true

images:
  - { name: gesa, newName: gesa, newTag: 0.1.0 }

resources: [workloads.yaml, scaling.yaml]

patches:
  - { path: every-pod.yaml, target: { kind: Deployment } }
  - { path: every-worker.yaml, target: { kind: Deployment, name: gesa-(join|query|conversations|sources) } }

configMapGenerator:
  - name: gesa-environment
    literals:
      - GESA_KAFKA=kafka:9092
      - GESA_REDIS_URL=redis://redis:6379
      - GESA_CLICKHOUSE_URL=http://clickhouse:8123
      - GESA_CONFIG=/etc/gesa/gesa.toml
      - GESA_METRICS_HOST=0.0.0.0
      - GESA_METRICS_PORT=9464
  - name: gesa-settings
    files: [gesa.toml]
