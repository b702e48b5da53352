{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: throttle
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: throttle}
  podMetricsEndpoints:
    # Each series names the pod that it is about.
    - {port: metrics, honorLabels: true}
{{- end }}
