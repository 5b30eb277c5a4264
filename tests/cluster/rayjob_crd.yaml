# Stands in for KubeRay's definition. It has only the fields that Slidegate writes, named and typed
# as in KubeRay's API reference. The pod templates are checked by making pods from them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rayjobs.ray.io
spec:
  group: ray.io
  scope: Namespaced
  names: {kind: RayJob, plural: rayjobs}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
                activeDeadlineSeconds: &int32 {type: integer, format: int32}
                backoffLimit: *int32
                entrypoint: {type: string}
                shutdownAfterJobFinishes: {type: boolean}
                submissionMode: {type: string}
                submitterPodTemplate: *anything
                ttlSecondsAfterFinished: *int32
                rayClusterSpec:
                  type: object
                  required: [headGroupSpec]
                  properties:
                    authOptions:
                      type: object
                      properties:
                        mode: {type: string, enum: [disabled, token]}
                    rayVersion: {type: string}
                    headGroupSpec:
                      type: object
                      required: [template]
                      properties:
                        rayStartParams: &words {type: object, additionalProperties: {type: string}}
                        template: *anything
                    workerGroupSpecs:
                      type: array
                      items:
                        type: object
                        required: [groupName, maxReplicas, minReplicas, template]
                        properties:
                          groupName: {type: string}
                          maxReplicas: *int32
                          minReplicas: *int32
                          rayStartParams: *words
                          replicas: *int32
                          template: *anything
