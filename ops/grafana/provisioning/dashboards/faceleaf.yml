apiVersion: 1
providers:
  - name: faceleaf
    type: file
    options:
      path: /etc/grafana/dashboards
