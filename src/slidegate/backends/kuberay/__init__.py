"""Ray jobs on Kubernetes, through the KubeRay operator."""
