apiVersion: v1
kind: ServiceAccount
metadata:
  name: throttle
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: throttle
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: throttle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: throttle}
subjects:
  - {kind: ServiceAccount, name: throttle}
