# The HTTP API and the console, over TLS. Behind an ingress that ends TLS, see docs/running/deploying.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: faceleaf-gateway
  labels: {app.kubernetes.io/component: gateway}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/component: gateway}
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: faceleaf
          args: [gateway, --host, 0.0.0.0, --tls-cert, /etc/tls/tls.crt, --tls-key, /etc/tls/tls.key]
          envFrom:
            - configMapRef: {name: faceleaf}
            - secretRef: {name: faceleaf}
          ports:
            - {name: https, containerPort: 8464}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: {sleep: {seconds: 5}} # until the Service sends it no more requests
          # Most of it is for the largest photo, beside a grouping.
          resources:
            requests: {cpu: 500m, memory: 3Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/faceleaf}
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: tls, secret: {secretName: faceleaf-tls}}
---
apiVersion: v1
kind: Service
metadata:
  name: faceleaf-gateway
spec:
  selector: {app.kubernetes.io/component: gateway}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: faceleaf-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: gateway}
