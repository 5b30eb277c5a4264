# Only Ray's pods are selected. Kubeflow's own policies apply to the pods of the steps.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: slidegate-ray
spec:
  podSelector: &ray
    matchExpressions:
      - {key: slidegate/ray-job, operator: Exists}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: *ray
    # The operator asks the head how the job is doing.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - port: 8265
  egress:
    - to:
        - podSelector: *ray
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: slidegate-services}
      ports:
        - port: 5000
        - port: 9000
    # S3 and the Hugging Face hub. Cloud metadata services are out of reach.
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
      ports:
        - port: 443
