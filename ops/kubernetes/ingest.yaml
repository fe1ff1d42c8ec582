apiVersion: apps/v1
kind: Deployment
metadata:
  name: faceleaf-ingest
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: ingest}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ingest}
    spec:
      containers:
        - name: worker
          args: [serve, --role, ingest]
          # The builder runs here, away from searches. It reads this limit and keeps under it: see docs/running/scaling.md.
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: faceleaf-ingest
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: ingest}
