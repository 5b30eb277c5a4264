"""Running a compiled pipeline, on a Kubeflow server or on this machine."""
