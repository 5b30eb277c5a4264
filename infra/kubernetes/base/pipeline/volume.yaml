apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: slidegate-studies
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 500Gi
---
# Mounting with fsGroup hands a new volume to the image's user, where its driver allows that.
apiVersion: batch/v1
kind: Job
metadata:
  name: slidegate-prepare-volume
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {sidecar.istio.io/inject: "false"}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: check
          image: slidegate
          command:
            - sh
            - -c
            - test -w /studies || { echo "Make the volume writable by user 1000."; exit 1; }
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: studies, mountPath: /studies}
      volumes:
        - name: studies
          persistentVolumeClaim: {claimName: slidegate-studies}
