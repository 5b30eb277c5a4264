# Nothing comes in or goes out but name look-ups and what the other policies allow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-pipeline
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: In, values: [mlflow, minio]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: slidegate}
      ports:
        - port: 5000
        - port: 9000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow-to-stores
spec:
  podSelector:
    matchLabels: {app: mlflow}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector: {}
      ports:
        - port: 5432
        - port: 9000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stores-from-mlflow
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: In, values: [postgres, minio]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: mlflow}
      ports:
        - port: 5432
        - port: 9000
