# A standalone Kubeflow Pipelines runs every pod in its own namespace.
# For a Kubeflow profile that is not called slidegate, put its name in both places.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../development  # or ../production
patches:
  - target: {namespace: slidegate}
    patch: |-
      - {op: replace, path: /metadata/namespace, value: kubeflow}
  - target: {kind: NetworkPolicy, name: from-pipeline}
    patch: |-
      - op: replace
        path: /spec/ingress/0/from/0/namespaceSelector/matchLabels/kubernetes.io~1metadata.name
        value: kubeflow
