# A patch that makes the gateways serve plain HTTP, for an ingress that ends TLS. Point the ingress at the port `http`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: faceleaf-gateway
spec:
  template:
    spec:
      containers:
        - name: gateway
          args: [gateway, --host, 0.0.0.0, --behind-proxy, --address-header, X-Forwarded-For]
          ports:
            - {name: http, containerPort: 8464}
          startupProbe:
            httpGet: {port: http, scheme: HTTP}
          livenessProbe:
            httpGet: {port: http, scheme: HTTP}
          readinessProbe:
            httpGet: {port: http, scheme: HTTP}
          volumeMounts:
            - {mountPath: /etc/tls, $patch: delete}
      volumes:
        - {name: tls, $patch: delete}
---
# Traefik speaks TLS to a Service whose port is 443, or has a name that starts with https.
apiVersion: v1
kind: Service
metadata:
  name: faceleaf-gateway
spec:
  ports:
    - {port: 443, $patch: delete}
    - {name: http, port: 80, targetPort: http}
