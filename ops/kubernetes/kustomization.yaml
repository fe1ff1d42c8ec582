# Workers and gateways: Kafka and Redis are yours. docs/running/deploying.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# For a gallery in slices, name slices.yaml in place of search.yaml. For cameras, add cameras.yaml.
resources: [ingest.yaml, search.yaml, gateway.yaml]
patches:
  - path: worker.yaml
    target: {kind: Deployment, labelSelector: "app.kubernetes.io/component notin (gateway,cameras)"}
  # Behind an ingress that ends TLS:
  # - path: behind-ingress.yaml
labels:
  - pairs: {app.kubernetes.io/name: faceleaf}
    includeSelectors: true
images:
  - {name: faceleaf, newName: registry.example/faceleaf, newTag: 0.3.0}
configMapGenerator:
  - name: faceleaf
    literals:
      - FACELEAF_KAFKA=kafka:9092
      - FACELEAF_GALLERY=faces
      # For many galleries in each worker:
      # - FACELEAF_GALLERIES=site-*
