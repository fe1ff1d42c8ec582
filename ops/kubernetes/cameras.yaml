# A site's cameras, from the file cameras.toml in the Secret faceleaf-cameras. docs/running/deploying.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: faceleaf-cameras
  labels: {app.kubernetes.io/component: cameras}
spec:
  # A second pod would watch the same cameras twice.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: cameras}
  template:
    metadata:
      labels: {app.kubernetes.io/component: cameras}
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        # It listens on no port, so it has no probes. Its heartbeats tell the workers how each camera is.
        - name: cameras
          image: faceleaf
          args: [cameras, run, /etc/faceleaf/cameras.toml]
          envFrom:
            - configMapRef: {name: faceleaf}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/faceleaf}
            - {name: tmp, mountPath: /tmp}
            - {name: cameras, mountPath: /etc/faceleaf, readOnly: true}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: cameras, secret: {secretName: faceleaf-cameras}}
