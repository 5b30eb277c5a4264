apiVersion: v1
kind: ServiceAccount
metadata:
  name: slidegate-pipeline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slidegate-pipeline
rules:
  # A step starts a Ray job, moves its deadline on, shows its log and removes it.
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [create, get, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Argo's executor reports each step's outcome.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  # KFP's driver and launcher find their artifact store.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kfp-launcher]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
  # They read their own run from a multi-user KFP, which asks Kubernetes whether they may.
  - apiGroups: [pipelines.kubeflow.org]
    resources: [runs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slidegate-pipeline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: slidegate-pipeline}
subjects:
  - {kind: ServiceAccount, name: slidegate-pipeline}
---
# Bind this to the people who submit: a multi-user KFP checks that they may use the account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slidegate-submitter
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [slidegate-pipeline]
    verbs: [use]
