apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: throttle
resources: [namespace.yaml, quota.yaml, rbac.yaml, daemonset.yaml]
images:
  - name: throttle
    newName: registry.example.com/throttle # where you pushed the image
    newTag: 0.2.0
# Its name follows its contents, so a change rolls the DaemonSet.
configMapGenerator:
  - name: throttle
    files: [throttle.toml]
