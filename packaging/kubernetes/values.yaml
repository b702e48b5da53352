image:
  # Where you pushed the image.
  repository: ""
  # By default the chart's version.
  tag: ""

# Count what would be refused, and let everything through.
dryRun: true

# In place of the default, which tolerates every taint.
tolerations: null

# For the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
