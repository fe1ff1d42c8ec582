apiVersion: apps/v1
kind: Deployment
metadata:
  name: faceleaf-search
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: search}
  template:
    metadata:
      labels: {app.kubernetes.io/component: search}
    spec:
      containers:
        - name: worker
          args: [serve, --role, search]
          # Its memory grows with the gallery: see docs/running/scaling.md.
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: faceleaf-search
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: search}
