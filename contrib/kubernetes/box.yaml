# Makes a box of each node with the label weir=box. The Secret weir-keys holds the key files.
# NOT RUN ON A CLUSTER: docs/start/deploy-training.md says what has been tested instead.
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir-box
data:
  weir.ini: |
    [weir]
    version = 1

    [interface eth0]

    [tenant vision]
    ranks = 64
    key-file = vision.key
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weir-box
spec:
  selector:
    matchLabels: {app: weir-box}
  template:
    metadata:
      labels: {app: weir-box}
    spec:
      nodeSelector: {weir: box}
      tolerations:
        - {key: weir, value: box, effect: NoSchedule}
      hostNetwork: true
      # So that a command can name the process that holds the state's lock.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: weir
          image: registry.example/weir
          command: [weir, serve, --config, /etc/weir/weir.ini, --http, "9348"]
          securityContext: {privileged: true}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9348, path: /ready}
          volumeMounts:
            - {name: config, mountPath: /etc/weir, readOnly: true}
            - {name: state, mountPath: /sys/fs/bpf}
      volumes:
        - name: config
          projected:
            defaultMode: 0400
            sources:
              - configMap: {name: weir-box}
              - secret: {name: weir-keys}
        # The state outlasts the pod, so traffic does not notice a restart.
        - name: state
          hostPath: {path: /sys/fs/bpf, type: Directory}
