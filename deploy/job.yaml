# A task in a microVM that can reach one API and nothing else.
apiVersion: batch/v1
kind: Job
metadata:
  name: agentvm-example
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      annotations:
        io.agentvm.profile: untrusted
        io.agentvm.egress.allow: api.example.com
    spec:
      runtimeClassName: agentvm
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: task
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              echo "kernel: $(uname -r)"
              echo "allowed: $(wget -qO- http://api.example.com/ 2>&1)"
              echo "blocked: $(wget -qO- http://example.org/ 2>&1)"
          env:
            # Stops the start if containerd drops these annotations.
            - name: AGENTVM_ANNOTATIONS
              value: egress.allow,profile
          resources:
            limits:
              cpu: "1"
              memory: 512Mi
