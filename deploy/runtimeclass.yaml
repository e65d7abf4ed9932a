apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: agentvm
handler: agentvm
# What a pod's VM and helpers take beyond its containers' limits.
# docs/kubernetes.md has the measurement.
overhead:
  podFixed:
    memory: 256Mi
    cpu: 250m
scheduling:
  nodeSelector:
    agentvm.io/ready: "true"
