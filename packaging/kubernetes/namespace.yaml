apiVersion: v1
kind: Namespace
metadata:
  name: throttle
  labels:
    pod-security.kubernetes.io/enforce: privileged
