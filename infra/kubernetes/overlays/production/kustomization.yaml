# With your own S3 service. Fill in the image and the bucket.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - network.yaml
images:
  - {name: slidegate, newName: slidegate, newTag: 0.2.0}
configMapGenerator:
  - name: mlflow-settings
    namespace: slidegate-services
    behavior: merge
    literals:
      # s3://BUCKET or s3://BUCKET/PREFIX. MLflow does not start without it.
      - MLFLOW_ARTIFACTS_DESTINATION=
      # Unless the service is Amazon's:
      # - AWS_ENDPOINT_URL=https://s3.example.org
