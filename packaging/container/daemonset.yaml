# Untested: this manifest has never been applied to a cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: throttle
  namespace: kube-system
data:
  throttle.toml: |
    interfaces = ["eth0"]
    dry_run = true

    [[service]]
    name = "ingress"
    port = 30080 # as the node's interface sees it: a NodePort or a hostPort
    protocol = "http"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: throttle
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: throttle}
  template:
    metadata:
      labels: {app: throttle}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      containers:
        - name: throttle
          image: throttle # built from the Dockerfile beside this file
          securityContext:
            # The pins' mount must reach the node to survive a crash of the container, and
            # Kubernetes allows that only to privileged containers.
            privileged: true
          readinessProbe:
            exec:
              command: [throttle, status]
          volumeMounts:
            - {name: config, mountPath: /etc/throttle, readOnly: true}
            - {name: run, mountPath: /run/throttle, mountPropagation: Bidirectional}
            - {name: state, mountPath: /var/lib/throttle}
      volumes:
        - name: config
          configMap: {name: throttle}
        - name: run
          hostPath: {path: /run/throttle, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/throttle, type: DirectoryOrCreate}
