apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports:
    - port: 5000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would set MLFLOW_PORT to a URL.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          image: slidegate
          command: [python, /opt/slidegate/infra/mlflow/serve.py, --host=0.0.0.0, --workers=2]
          envFrom:
            - configMapRef: {name: mlflow-settings}
            - secretRef: {name: slidegate-server}
            - secretRef: {name: slidegate-s3}
          ports:
            - containerPort: 5000
          startupProbe:
            httpGet: &health {path: /health, port: 5000}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe: {httpGet: *health, timeoutSeconds: 10}
          livenessProbe: {httpGet: *health, timeoutSeconds: 10, failureThreshold: 6}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
