apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  type: ExternalName
  externalName: mlflow.slidegate-services.svc.cluster.local
