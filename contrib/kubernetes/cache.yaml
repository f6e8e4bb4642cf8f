# Runs memcached, with Weir beside it, on each node with the label weir=cache. Each is a shard, at
# UDP port 11211 of its node. memcached has no authentication: keep those ports from strangers.
# NOT RUN ON A CLUSTER: docs/start/deploy-training.md says what has been tested instead.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weir-cache
spec:
  selector:
    matchLabels: {app: weir-cache}
  template:
    metadata:
      labels: {app: weir-cache}
    spec:
      nodeSelector: {weir: cache}
      hostNetwork: true
      # So that a command can name the process that holds the state's lock.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: memcached
          image: memcached:1.6
          env: &address
            - name: ADDR
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          command:
            - memcached
            - --user=nobody
            - --memory-limit=1024
            - --threads=4
            - --udp-port=11211
            - --listen=$(ADDR):11211,$(ADDR):11212,$(ADDR):11213,$(ADDR):11214
        - name: weir
          image: registry.example/weir
          env: *address
          # The file is written here, since each node has its own address.
          command:
            - sh
            - -ec
            - |
              cat >/etc/weir/weir.ini <<END
              [weir]
              version = 1
              [interface eth0]
              [service cache]
              listen = $ADDR:11211
              protocol = memcached
              [backend cache $ADDR:11211-11214]
              END
              exec weir serve --config /etc/weir/weir.ini --http 9348
          securityContext: {privileged: true}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9348, path: /ready/cache}
          volumeMounts:
            - {name: config, mountPath: /etc/weir}
            - {name: state, mountPath: /sys/fs/bpf}
      volumes:
        - name: config
          emptyDir: {}
        - name: state
          hostPath: {path: /sys/fs/bpf, type: Directory}
