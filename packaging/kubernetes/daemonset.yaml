apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: throttle
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: throttle}
  # A node has one run directory, so the old pod must end before the new one starts.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: throttle}
    spec:
      serviceAccountName: throttle
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      # An annotated pod may run on any node.
      tolerations:
        - operator: Exists
      # A pod's namespace is found through the node's devices, and entered through its processes.
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: throttle
          image: throttle
          args:
            - run
            - --kubernetes=$(NODE)
            - --keep-attached
            - --config=/etc/throttle/throttle.toml
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 9464}
          securityContext:
            # The pins' mount must reach the node to outlive the container, and Kubernetes allows
            # that only to privileged containers.
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            # The kernel's maps count as the container's memory.
            requests: {cpu: 50m, memory: 128Mi}
          readinessProbe:
            exec:
              command: [/usr/bin/throttle, status]
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/throttle, readOnly: true}
            - {name: run, mountPath: /run/throttle, mountPropagation: Bidirectional}
            - {name: state, mountPath: /var/lib/throttle}
            # To measure the CPU of pods, whichever cgroup namespace the runtime gives this one.
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
      volumes:
        - name: config
          configMap: {name: throttle}
        - name: run
          hostPath: {path: /run/throttle, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/throttle, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
