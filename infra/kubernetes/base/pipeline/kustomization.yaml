# What goes into the namespace where Kubeflow runs the pipeline. Kubeflow makes that namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: slidegate
resources:
  - account.yaml
  - mlflow-alias.yaml
  - network.yaml
  - volume.yaml
