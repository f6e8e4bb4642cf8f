# Takes Weir off the node that nodeName names. Delete its DaemonSet first, or that attaches again.
# NOT RUN ON A CLUSTER: docs/start/deploy-training.md says what has been tested instead.
apiVersion: v1
kind: Pod
metadata:
  generateName: weir-detach-
spec:
  nodeName: box
  restartPolicy: Never
  hostNetwork: true
  hostPID: true
  automountServiceAccountToken: false
  containers:
    - name: weir
      image: registry.example/weir
      command: [weir, detach, --all]
      securityContext: {privileged: true}
      volumeMounts:
        - {name: state, mountPath: /sys/fs/bpf}
  volumes:
    - name: state
      hostPath: {path: /sys/fs/bpf, type: Directory}
