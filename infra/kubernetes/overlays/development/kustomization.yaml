# For trying things out: S3 is one MinIO pod, whose root keys everything shares.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - minio.yaml
images:
  - {name: slidegate, newName: slidegate, newTag: 0.2.0}
configMapGenerator:
  - name: mlflow-settings
    namespace: slidegate-services
    behavior: merge
    literals:
      - AWS_ENDPOINT_URL=http://minio:9000
      - MLFLOW_ARTIFACTS_DESTINATION=s3://mlflow
  - name: minio-start
    namespace: slidegate-services
    files: [start-minio.sh]
