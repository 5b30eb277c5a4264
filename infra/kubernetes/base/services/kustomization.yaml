# In a namespace of their own, because whoever may start a pod may read its namespace's secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: slidegate-services
resources:
  - namespace.yaml
  - mlflow.yaml
  - network.yaml
  - postgres.yaml
configMapGenerator:
  - name: mlflow-settings
    literals:
      - MLFLOW_SERVER_ALLOWED_HOSTS=mlflow:5000,mlflow.slidegate-services.svc.cluster.local:5000,localhost:*,127.0.0.1:*
      - PGHOST=postgres
      - PGDATABASE=mlflow
      - PGUSER=mlflow
