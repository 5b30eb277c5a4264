apiVersion: v1
kind: Namespace
metadata:
  name: slidegate-services
  labels:
    pod-security.kubernetes.io/enforce: restricted
