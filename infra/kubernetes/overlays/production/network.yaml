# Narrow this to your S3 service's addresses if you know them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow-to-s3
  namespace: slidegate-services
spec:
  podSelector:
    matchLabels: {app: mlflow}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
      ports:
        - port: 443
