# GKE admits a critical priority class only to a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: throttle
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
