# Installs agentvm on each node, adds its handler to containerd, and labels the
# node. A new image upgrades the nodes, and ACTION=uninstall undoes it all.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agentvm-installer
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: agentvm-installer
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: agentvm-installer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: agentvm-installer
subjects:
  - kind: ServiceAccount
    name: agentvm-installer
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agentvm-installer
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app: agentvm-installer
  template:
    metadata:
      labels:
        app: agentvm-installer
    spec:
      serviceAccountName: agentvm-installer
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      # The installer reaches the node's files through its PID 1.
      hostPID: true
      hostNetwork: true
      containers:
        - name: installer
          # Build it from deploy/Dockerfile, and push it where your nodes can pull it.
          image: registry.example/agentvm-installer:latest
          imagePullPolicy: IfNotPresent
          securityContext:
            privileged: true
          env:
            - name: ACTION
              value: install
            - name: CONTAINERD_CONFIG
              value: /etc/containerd/config.toml
            - name: RESTART_COMMAND
              value: systemctl restart containerd
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          readinessProbe:
            exec:
              command: [/agentvm/installer, ready]
            periodSeconds: 3
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            - name: node-config
              mountPath: /node-config
              readOnly: true
      volumes:
        # Its config.toml, if there is one, becomes /etc/agentvm/config.toml, and any other
        # NAME.toml a profile.
        - name: node-config
          configMap:
            name: agentvm-node-config
            optional: true
