# One pod with everything that containers of a pod share.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {value: first}
---
apiVersion: v1
kind: Secret
metadata: {name: credentials}
stringData: {value: first}
---
apiVersion: v1
kind: Pod
metadata:
  name: whole
  annotations:
    io.agentvm.egress.allow: api.test, db
    io.agentvm.ingress: "80"
spec:
  runtimeClassName: agentvm
  shareProcessNamespace: true
  terminationGracePeriodSeconds: 1
  dnsConfig: {searches: [corp.test]}
  securityContext:
    sysctls: [{name: net.ipv4.ip_local_port_range, value: "40000 50000"}]
  volumes:
    - {name: scratch, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 100Mi}}
    - {name: settings, configMap: {name: settings}}
    - {name: credentials, secret: {secretName: credentials}}
    - name: projected
      projected:
        sources:
          - configMap: {name: settings}
          - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}
  initContainers:
    - name: prepare
      image: busybox:1
      command: [sh, -c, "mkdir /scratch/part; echo prepared > /scratch/part/file; echo why > /dev/termination-log"]
      volumeMounts: [{name: scratch, mountPath: /scratch}]
    - name: sidecar
      restartPolicy: Always
      image: probe:1
      command: [sh, -c, "echo shared > /dev/shm/file; probe unix-web /scratch/part/socket & probe web 127.0.0.1:81 & exec probe web :80"]
      resources: {limits: {memory: 128Mi}}
      volumeMounts: [{name: scratch, mountPath: /scratch}]
      startupProbe: {tcpSocket: {port: 80}, periodSeconds: 1, failureThreshold: 120}
      readinessProbe: {httpGet: {port: 80}, periodSeconds: 5, timeoutSeconds: 30}
  containers:
    - name: main
      image: probe:1
      command: [sh]
      stdin: true
      resources: {limits: {memory: 256Mi}}
      readinessProbe: {exec: {command: [cat, /part/file]}, periodSeconds: 10, timeoutSeconds: 60}
      volumeMounts:
        - {name: scratch, mountPath: /scratch, readOnly: true}
        - {name: scratch, mountPath: /part, subPath: part}
        - {name: settings, mountPath: /settings}
        - {name: credentials, mountPath: /credentials}
        - {name: projected, mountPath: /projected}
    # Runs out of memory once, and is then restarted.
    - name: hog
      image: busybox:1
      command: [sh, -c, "[ -e /scratch/hogged ] && exec sleep 3600; touch /scratch/hogged; exec tail /dev/zero"]
      resources: {limits: {memory: 128Mi}}
      volumeMounts: [{name: scratch, mountPath: /scratch}, {name: shm, mountPath: /dev/shm}]
